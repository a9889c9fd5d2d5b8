"""What the service shows of cases."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from ..core.views import Status, View

Order = Literal["score", "dol"]
CaseKind = Literal["images", "file", "probes"]
Verdict = Literal["identified", "inconclusive", "not_adversarial"]


class RankingRow(View):
    rank: int
    buyer_id: str
    buyer_name: str
    copy_id: str
    # The version that the copy is of.
    model_id: str
    model_name: str
    named: bool
    victim: bool
    # Stands out from what chance would give. A role below admin is shown the order of these rows alone, and the
    # figures of named buyers alone.
    lead: bool
    dol: float | None
    score: float | None
    p_value: float | None
    p_case: float | None
    score_without_original: float | None
    p_case_without_original: float | None


class ExhibitView(View):
    number: int
    file_name: str
    sha256: str
    original_sha256: str | None
    true_label: int | None
    attacked_label: int | None
    found_at: str | None
    box: list[int] | None
    resized: bool
    # The readings that were tried, or why none could be.
    readings: list[str] = Field(default_factory=list)
    fault: str | None = None
    # The named buyers against whom it carries evidence, and the reading that held.
    carries_against: list[str] = Field(default_factory=list)
    reading: str | None = None


class NoteView(View):
    written_by: str
    text: str
    created_at: datetime


class CaseSummary(View):
    id: str
    # Suspect images, a leaked model's file, or probes of a suspect service.
    kind: CaseKind
    probe_count: int
    model_id: str
    model_name: str
    title: str
    opened_by: str
    closed: bool
    created_at: datetime
    attempt: int
    status: Status
    verdict: Verdict | None


class CaseView(CaseSummary):
    """A case as one attempt to trace it found it."""

    attempts: int
    error: str | None
    progress: float
    summary: str
    # Buyers' ids.
    named: list[str]
    level: float | None
    # The version of the recipe's scoring.
    scoring: int | None
    notices: list[str]
    advice: list[str]
    # How this attempt's evidence differs from the last one's.
    changes: list[str]
    notes: list[NoteView]
    # Buyers' ids.
    victims: list[str]
    # The first 100.
    exhibits: list[ExhibitView]
    exhibit_count: int
    candidates: int
    ranking: list[RankingRow]
