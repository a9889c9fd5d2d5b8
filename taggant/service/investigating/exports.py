"""A case as a report and as a signed bundle. Neither names any buyer but the one that it is about."""

import json
from typing import Any

from taggant.errors import Conflict, InvalidInput
from taggant.inputs.images import data_url
from taggant.record.bundle import ARBITER_FILES, write_bundle
from taggant.record.report import LIMITS, render_report
from taggant.record.signing import sha256
from taggant.store.tables import Buyer, Copy, StoredSecret

from ..core import journal
from ..core.lookup import find
from ..core.site import Site
from ..core.views import Actor
from ..selling.building import commitments
from . import wording
from .cases import FIGURES, attempt_of, get_case
from .pictures import picture
from .views import CaseView


def case_report(site: Site, case_id: str, number: int | None = None, buyer: str | None = None) -> str:
    return _report(site, _contents(site, get_case(site, case_id, number, limit=None), buyer, for_arbiter=False)[0])


def case_bundle(
    site: Site,
    actor: Actor,
    case_id: str,
    number: int | None = None,
    buyer: str | None = None,
    for_arbiter: bool = False,
) -> bytes:
    """For an arbiter it holds the unmarked classifier and the buyer's secret."""
    case, files = _contents(site, get_case(site, case_id, number, limit=None), buyer, for_arbiter)
    for exhibit in case["exhibits"]:
        for name, digest in (
            (exhibit["file"], exhibit["sha256"]),
            (exhibit["original_file"], exhibit["original_sha256"]),
        ):
            if name:
                files[name] = site.files.get(digest)
    files |= {"case.json": json.dumps(case, indent=1).encode(), "report.html": _report(site, case).encode()}
    bundle = write_bundle(files, journal.signing_key(site))
    with site.writing() as session:
        action = "arbiter's bundle exported" if for_arbiter else "bundle exported"
        journal.record(session, actor.name, action, case["id"], attempt=case["attempt"], sha256=sha256(bundle))
    return bundle


def _report(site: Site, case: dict[str, Any]) -> str:
    return render_report(case, [data_url(picture(site, case["id"], each["number"])) for each in case["exhibits"]])


def _contents(
    site: Site, view: CaseView, buyer: str | None, for_arbiter: bool
) -> tuple[dict[str, Any], dict[str, bytes]]:
    if view.status != "ready":
        raise Conflict(f"this trace has no result: it is {view.status}")
    with site.reading() as session:
        attempt = attempt_of(session, view.id, view.attempt)
        model = attempt.case.model
        files: dict[str, bytes] = {}
        buyer_id = find(session, Buyer, buyer).id if buyer is not None else next(iter(view.named), None)
        row = next((row for row in view.ranking if row.named and row.buyer_id == buyer_id), None)
        if row is None and (buyer or for_arbiter):
            raise InvalidInput("this trace does not name that buyer" if buyer else "this trace names nobody")
        case: dict[str, Any] = {
            "id": view.id,
            "attempt": view.attempt,
            "traced_at": attempt.created_at.isoformat(timespec="seconds"),
            "asked_by": attempt.asked_by,
            "model": {"id": model.id, "name": model.name, "recipe": model.recipe},
            "classifier": model.spec,
            "verdict": view.verdict,
            "summary": wording.summary(attempt, model, [row.buyer_name] if row else [], None),
            "notices": view.notices + [f"{len(view.named) - 1} other buyers are named too."] * (len(view.named) > 1),
            "level": view.level,
            "scoring": view.scoring,
            "exhibits": [
                each.model_dump(exclude={"file_name"})
                | {
                    "file": f"evidence/{each.number}",
                    "original_file": each.original_sha256 and f"evidence/{each.number}-original",
                }
                for each in view.exhibits
            ],
            "accused": None,
            "candidates": [each.model_dump(include={"rank", *FIGURES}) for each in view.ranking],
            "method": model.offer.method,
            "limits": LIMITS,
            "versions": attempt.versions,
            "journal_head": journal.head(session),
        }
        if row is None:
            return case, files

        copy, tracer = session.get_one(Copy, row.copy_id), session.get_one(StoredSecret, row.copy_id)
        assert copy.manifest and model.recipe_file
        case["accused"] = {
            "name": row.buyer_name,
            "buyer_id": row.buyer_id,
            "copy_id": copy.id,
            "file_sha256": copy.sha256,
            "commitments": commitments(model, tracer.sha256),
            "first_downloaded_at": copy.first_downloaded_at and copy.first_downloaded_at.isoformat(timespec="seconds"),
            "scores": row.model_dump(include={"rank", *FIGURES}),
        }
        entries = [
            {"number": entry.number, "hash": entry.hash}
            | (
                {"content": entry.content}
                if entry.subject_id in (copy.id, view.id)
                else {"digest": sha256(entry.content.encode())}
            )
            for entry in journal.entries_after(
                session, json.loads(copy.manifest)["statement"]["journal_head"]["number"]
            )
        ]
        files["journal.json"] = json.dumps(entries, indent=0).encode()
    if for_arbiter:
        files[ARBITER_FILES["secret"]] = tracer.safetensors
        files[ARBITER_FILES["network"]] = site.files.get(model.network_file)
        files[ARBITER_FILES["recipe"]] = site.files.get(model.recipe_file)
    return case, files
