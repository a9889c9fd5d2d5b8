"""Tables, JSON and progress. Results go to standard output, and progress to standard error."""

import json
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Annotated, Any

import typer

from taggant.progress import Progress, Stages
from taggant.text import printable, shown

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
# In a log, a bar becomes a line this often.
SECONDS_A_LINE = 10


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def print_table(rows: Sequence[Mapping[str, Any]], title: str | None = None) -> None:
    """Never cut to the terminal's width, since a token or an id must come out whole."""
    if not rows:
        print("None yet.")
        return
    lines = [list(rows[0]), *(list(map(shown, row.values())) for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    if title:
        print(f"\n{title}")
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())


def say(line: str) -> None:
    print(printable(line))


def note(line: str) -> None:
    print(printable(line), file=sys.stderr, flush=True)


@contextmanager
def showing_progress() -> Iterator[Stages]:
    if not sys.stderr.isatty():
        yield _logged_stage
        return
    from rich.console import Console
    from rich.progress import Progress as Bars

    with Bars(console=Console(stderr=True), speed_estimate_period=600) as bars:

        def stage(title: str) -> Progress:
            task = bars.add_task(title.replace("[", r"\["), total=1)
            return lambda done: bars.update(task, completed=done)

        yield stage


def once_begun(stages: Stages, title: str) -> Progress:
    """So that a refusal is still the only line."""
    stage = cache(stages)
    return lambda done: stage(title)(done)


def _logged_stage(title: str) -> Progress:
    started = last = time.monotonic()
    note(title)

    def progress(done: float) -> None:
        nonlocal last
        if 0 < done < 1 and time.monotonic() - last > SECONDS_A_LINE:
            last = time.monotonic()
            note(f"{title}: {done:.0%}, about {(last - started) * (1 - done) / done:.0f} s left")

    return progress
