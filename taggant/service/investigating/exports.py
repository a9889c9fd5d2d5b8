"""A case as a report, a signed bundle or a spreadsheet. A report or bundle names no buyer but the one it is about."""

import json
from dataclasses import dataclass
from typing import Any

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from taggant.errors import Conflict, InvalidInput
from taggant.inputs.images import data_url
from taggant.inputs.tables import as_csv
from taggant.record.bundle import ARBITER_FILES, PROBES, write_bundle
from taggant.record.report import LEAK_LIMITS, LEAK_METHOD, LIMITS, PICTURES_SHOWN, render_report
from taggant.record.signing import sha256
from taggant.store.tables import Attempt, Buyer, Case, Copy, Model, StoredExhibit, StoredSecret

from ..core import journal
from ..core.lookup import find
from ..core.site import Site
from ..core.views import Actor
from ..selling.building import commitments
from . import wording
from .cases import attempt_of, exhibit_views, get_case
from .decoding import labels_between
from .details import details_of
from .exhibits import exhibits_at, reading_exhibits
from .pictures import pictures
from .ranking import FIGURES
from .views import RankingRow


@dataclass(frozen=True)
class _Contents:
    case: dict[str, Any]
    exhibits: list[StoredExhibit]
    files: dict[str, bytes]


def case_report(site: Site, actor: Actor, case_id: str, number: int | None = None, buyer: str | None = None) -> str:
    case = _contents(site, actor, case_id, number, buyer, for_arbiter=False).case
    report = _report(site, case)
    _record(site, actor, "report exported", case["id"], case["attempt"], report.encode())
    return report


def ranking_sheet(site: Site, actor: Actor, case_id: str, number: int | None = None) -> bytes:
    view = get_case(site, actor, case_id, number, limit=None)
    sheet = as_csv(row.model_dump() for row in view.ranking)
    _record(site, actor, "ranking exported", view.id, view.attempt, sheet)
    return sheet


def case_bundle(
    site: Site,
    actor: Actor,
    case_id: str,
    number: int | None = None,
    buyer: str | None = None,
    for_arbiter: bool = False,
) -> bytes:
    """For an arbiter it holds every exhibit, the unmarked classifier and the buyer's secret."""
    contents = _contents(site, actor, case_id, number, buyer, for_arbiter)
    case, files = contents.case, contents.files
    with reading_exhibits(site) as read:
        for exhibit, described in zip(contents.exhibits, case["exhibits"], strict=True):
            # A leaked file may be a mix of several buyers' copies, or the unmarked classifier.
            if case["kind"] != "file" or for_arbiter:
                files[described["file"]] = read(exhibit)
            if exhibit.original_sha256:
                files[described["original_file"]] = site.files.get(exhibit.original_sha256)
    files |= {"case.json": json.dumps(case, indent=1).encode(), "report.html": _report(site, case).encode()}
    key = journal.signing_key(site)
    bundle = write_bundle(files, key.private_bytes, key.successions)
    action = "arbiter's bundle exported" if for_arbiter else "bundle exported"
    _record(site, actor, action, case["id"], case["attempt"], bundle)
    return bundle


def _record(site: Site, actor: Actor, action: str, case_id: str, attempt: int, exported: bytes) -> None:
    with site.writing() as session:
        journal.record(session, actor.name, action, case_id, attempt=attempt, sha256=sha256(exported))


def _report(site: Site, case: dict[str, Any]) -> str:
    listed = [each for each in case["exhibits"] if each["attributed"] or not case["accused"]]
    if case["kind"] != "images":
        return render_report(case, listed, [])
    numbers = [each["number"] for each in listed[:PICTURES_SHOWN]]
    return render_report(case, listed, list(map(data_url, pictures(site, case["id"], case["attempt"], numbers))))


def _contents(
    site: Site, actor: Actor, case_id: str, number: int | None, buyer: str | None, for_arbiter: bool
) -> _Contents:
    view = get_case(site, actor, case_id, number, limit=None)
    if view.status != "ready":
        raise Conflict(f"this trace has no result: it is {view.status}")
    if not view.exhibit_count:
        raise Conflict("this trace has no result: no answer to its probes has been given")
    is_leak = view.kind != "images"
    with site.reading() as session:
        attempt = attempt_of(session, view.id, view.attempt)
        details = details_of(site, attempt)
        buyer_id = find(session, Buyer, buyer).id if buyer is not None else next(iter(view.named), None)
        row = next((row for row in view.ranking if row.named and row.buyer_id == buyer_id), None)
        if row is None and (buyer or for_arbiter):
            raise InvalidInput("this trace does not name that buyer" if buyer else "this trace names nobody")
        # The named copy may be of another version, whose manifest it must match.
        model = session.get_one(Model, row.model_id if row else view.model_id)
        labels = labels_between(attempt.case.model, model)
        stored = [
            each for each in session.scalars(exhibits_at(view.id, view.attempt)) if each.number not in details.faults
        ]
        # Format 1 did not tell exhibits apart.
        attributed = details.carriers.get(row.copy_id, {each.number for each in stored}) if row else ()
        stored = [each for each in stored if for_arbiter or row is None or each.number in attributed]
        case: dict[str, Any] = {
            "id": view.id,
            "kind": view.kind,
            "probes_sha256": attempt.case.probes_file,
            "attempt": view.attempt,
            "traced_at": attempt.created_at.isoformat(timespec="seconds"),
            "asked_by": attempt.asked_by,
            "model": {"id": model.id, "name": model.name, "recipe": model.recipe},
            "classifier": model.spec,
            "verdict": view.verdict,
            "summary": wording.summary(attempt, model, details, {row.copy_id: row.buyer_name} if row else {}, None),
            "notices": view.notices + [f"{len(view.named) - 1} other buyers are named too."] * (len(view.named) > 1),
            "changes": [[each.number, each.changes] for each in attempt.case.attempts[1 : view.attempt]],
            "scored_before": _scored_before(session, attempt),
            "level": view.level,
            "scoring": view.scoring,
            "exhibit_count": view.exhibit_count,
            "exhibits": [
                each.model_dump(exclude={"file_name", "carries_against", "fault"})
                | {
                    **{name: labels.get(getattr(each, name)) for name in ("true_label", "attacked_label")},
                    "attributed": each.number in attributed,
                    "found_at": each.found_at and ("this buyer" if each.found_at == buyer_id else "another buyer"),
                    "file": f"evidence/{each.number}",
                    "original_file": each.original_sha256 and f"evidence/{each.number}-original",
                }
                for each in exhibit_views(session, attempt, details, stored)
            ],
            "accused": None,
            "candidates": [each.model_dump(include={"rank", *FIGURES}) for each in view.ranking],
            "method": LEAK_METHOD if is_leak else model.offer.method,
            "limits": LEAK_LIMITS if is_leak else LIMITS,
            "versions": attempt.versions,
            "journal_head": journal.head(session),
        }
        if row is None:
            return _Contents(case, stored, {})
        copy, secret = session.get_one(Copy, row.copy_id), session.get_one(StoredSecret, row.copy_id)
        case["accused"] = _accused(row, copy, secret)
        files = {"journal.json": _journal_since(session, copy, view.id)}
    if for_arbiter:
        case["terms"] = details.terms.get(copy.id)
        if probes := attempt.case.probes_file:
            files[PROBES] = site.files.get(probes)
        files[ARBITER_FILES["secret"]] = secret.safetensors
        files[ARBITER_FILES["network"]] = site.files.get(model.network_file)
        files[ARBITER_FILES["recipe"]] = site.files.get(model.recipe_file or "")
    return _Contents(case, stored, files)


def _scored_before(session: Session, attempt: Attempt) -> dict[str, int]:
    """How many images each person had had scored on any version of the model. A corrected one counts again."""
    arrived = (StoredExhibit.case_id == Attempt.case_id) & (StoredExhibit.since == Attempt.number)
    in_line = Case.model.has(line_id=attempt.case.model.line_id)
    earlier = in_line, Case.kind == "images", Attempt.created_at < attempt.created_at, Attempt.status == "ready"
    query = select(Attempt.asked_by, func.count()).join(Case).join(StoredExhibit, arrived).where(*earlier)
    return dict(session.execute(query.group_by(Attempt.asked_by).order_by(Attempt.asked_by)).all())


def _accused(row: RankingRow, copy: Copy, secret: StoredSecret) -> dict[str, Any]:
    return {
        "name": row.buyer_name,
        "buyer_id": row.buyer_id,
        "copy_id": copy.id,
        "file_sha256": copy.sha256,
        "commitments": commitments(copy.model, secret.sha256),
        "first_downloaded_at": copy.first_downloaded_at and copy.first_downloaded_at.isoformat(timespec="seconds"),
        "scores": row.model_dump(include={"rank", *FIGURES}),
    }


def _journal_since(session: Session, copy: Copy, case_id: str) -> bytes:
    """From the head of the copy's manifest. Entries about others are digests only."""
    entries = [
        {"number": entry.number, "hash": entry.hash}
        | (
            {"content": entry.content}
            if entry.subject_id in (copy.id, case_id)
            else {"digest": sha256(entry.content.encode())}
        )
        for entry in journal.entries_after(
            session, json.loads(copy.manifest or "")["statement"]["journal_head"]["number"]
        )
    ]
    return json.dumps(entries, indent=0).encode()
