"""One version's part of an attempt, before and after it is scored."""

from dataclasses import dataclass

from torch import Tensor

from taggant.store.tables import Attempt, Model
from taggant.tracing import Question

from .details import Details
from .line_up import LineUp
from .views import Verdict


@dataclass(frozen=True)
class Part:
    attempt: Attempt
    version: Model
    line_up: LineUp
    # The times that the case has been traced, this one included.
    tries: int
    # The copies of the other versions.
    other_candidates: int


@dataclass(frozen=True)
class Scored:
    verdict: Verdict
    # Columns of the ranking, in the order of the line-up.
    figures: dict[str, Tensor | None]
    details: Details
    question: Question | None = None
    # Whether a buyer where an image was found has this version.
    has_testimony: bool = False
