"""How long work tells its caller how far it is."""

from collections.abc import Callable

# Is given the share that is done, from 0 to 1.
Progress = Callable[[float], None]
# Is given the title of a stage as it begins.
Stages = Callable[[str], Progress]


def no_progress(done: float) -> None:
    """For callers that show none."""


def no_stages(title: str) -> Progress:
    return no_progress


def part_of(progress: Progress, number: int, parts: int) -> Progress:
    """The progress of one of several equal parts, counted from 0."""
    return lambda done: progress((number + done) / parts)
