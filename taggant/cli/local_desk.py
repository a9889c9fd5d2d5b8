"""An investigator's commands on this machine's own records."""

from collections.abc import Sequence
from pathlib import Path

from taggant.progress import Progress
from taggant.service.core.views import Page
from taggant.service.investigating import cases
from taggant.service.investigating.statements import Correction, Statement, Upload
from taggant.service.investigating.views import CaseSummary, CaseView, ExhibitView, Order, Verdict
from taggant.service.running import waiting

from .common import open_site, operator


class LocalDesk:
    def __init__(self) -> None:
        self.site, self.actor = open_site(), operator()
        self.scratch = self.site.settings.scratch

    def submit(
        self,
        model: str,
        case_id: str | None,
        title: str | None,
        statements: Sequence[Statement],
        victims: Sequence[str],
        progress: Progress,
    ) -> tuple[str, int]:
        from taggant.service.investigating.evidence import submit

        target = {"model_reference": model, "case_id": case_id, "title": title}
        return submit(self.site, self.actor, statements, victims, waiting=progress, **target)

    def correct(self, case_id: str, correction: Correction, progress: Progress) -> tuple[str, int]:
        from taggant.service.investigating.evidence import correct

        return correct(self.site, self.actor, case_id, correction, progress)

    def trace_file(self, model: str, file: Upload, title: str | None, progress: Progress) -> tuple[str, int]:
        from taggant.service.investigating.leaks import trace_file

        return trace_file(self.site, self.actor, model, file, title, progress, allow_programs=True)

    def order_probes(
        self, model: str, count: int, is_uncropped: bool, title: str | None, progress: Progress
    ) -> tuple[str, int]:
        from taggant.service.investigating.leaks import order_probes

        return order_probes(self.site, self.actor, model, count, is_uncropped, title, progress)

    def probes(self, case_id: str) -> Path:
        from taggant.service.investigating.leaks import probes_of

        return probes_of(self.site, self.actor, case_id)

    def give_answers(self, case_id: str, sheet: Upload, progress: Progress) -> tuple[str, int]:
        from taggant.service.investigating.leaks import give_answers

        return give_answers(self.site, self.actor, case_id, sheet, progress)

    def case(self, case_id: str, attempt: int | None, limit: int, order: Order) -> CaseView:
        with self.site.reading() as session:
            job_id = cases.attempt_of(session, case_id, attempt).id
        waiting.take_over_if_abandoned(self.site, job_id)
        return cases.get_case(self.site, self.actor, case_id, attempt, 0, limit, order)

    def cases(
        self, offset: int, limit: int, search: str, model: str | None, verdict: Verdict | None, closed: bool | None
    ) -> Page[CaseSummary]:
        return cases.list_cases(self.site, offset, limit, search, model, verdict, closed)

    def exhibits(
        self, case_id: str, attempt: int | None, buyer: str | None, offset: int, limit: int
    ) -> Page[ExhibitView]:
        return cases.list_exhibits(self.site, case_id, attempt, buyer, offset, limit)

    def add_note(self, case_id: str, text: str) -> None:
        cases.add_note(self.site, self.actor, case_id, text)

    def update(self, case_id: str, title: str | None, closed: bool | None) -> None:
        cases.update_case(self.site, self.actor, case_id, title, closed)

    def report(self, case_id: str, attempt: int | None, buyer: str | None) -> bytes:
        from taggant.service.investigating.exports import case_report

        return case_report(self.site, self.actor, case_id, attempt, buyer).encode()

    def bundle(self, case_id: str, attempt: int | None, buyer: str | None, for_arbiter: bool) -> bytes:
        from taggant.service.investigating.exports import case_bundle

        return case_bundle(self.site, self.actor, case_id, attempt, buyer, for_arbiter)
