"""Open a case on a leaked model, from its file or with probes, and take the answers to those."""

import math
import zipfile
from pathlib import Path

from sqlalchemy import func, select

from taggant import limits
from taggant.errors import Conflict, InvalidInput, TooLarge
from taggant.inputs.leaked import tensors_in
from taggant.inputs.probes import answers_in
from taggant.progress import Progress, no_progress
from taggant.store.tables import Attempt, Case, Copy, Model, StoredExhibit, new_id

from ..core import jobs, journal
from ..core.leases import perform
from ..core.lookup import clean_name, find
from ..core.site import Site
from ..core.views import Actor
from .attempts import REQUEST_SECONDS, still_holds, trace_attempt, versions_tried
from .exhibits import exhibits_at
from .probing import make_case_probes
from .statements import Upload
from .uploads import fit_name
from .views import CaseKind

# The passes of the classifier that it takes to make a probe, or to read one.
PASSES_A_PROBE = 6


def trace_file(
    site: Site,
    actor: Actor,
    model_reference: str,
    upload: Upload,
    title: str | None = None,
    waiting: Progress | None = None,
    allow_programs: bool = False,
) -> tuple[str, int]:
    """Gives the case's id and the attempt's number, as the others here do."""
    case = _new_case(site, actor, model_reference, "file", title or fit_name(upload.name))
    if len(file := upload.read(limits.MODEL_UPLOAD_BYTES + 1)) > limits.MODEL_UPLOAD_BYTES:
        raise TooLarge(f"{upload.name} is larger than {limits.MODEL_UPLOAD_BYTES // limits.MIB} MiB")
    tensors_in(file, upload.name, allow_programs)
    return _attempt(site, actor, case, upload, 0, waiting)


def order_probes(
    site: Site,
    actor: Actor,
    model_reference: str,
    count: int,
    is_uncropped: bool = False,
    title: str | None = None,
    waiting: Progress | None = None,
) -> tuple[str, int]:
    case = _new_case(site, actor, model_reference, "probes", title or f"{count:,} probes")
    with site.reading() as session:
        pixels = math.prod(session.get_one(Model, case.model_id).spec["size"])
    most = min(limits.PROBES_IN_A_CASE, limits.PROBE_PIXELS // pixels)
    if not 1 <= count <= most:
        raise InvalidInput(f"a case of this model has 1 to {most:,} probes")
    case.probe_count, case.is_uncropped = count, is_uncropped
    return _attempt(site, actor, case, None, count, waiting)


def probes_of(site: Site, actor: Actor, case_id: str) -> Path:
    """Their zip. It is journalled, since probes are made of the seller's samples."""
    with site.writing() as session:
        digest = _probes_file(case := find(session, Case, case_id))
        journal.record(session, actor.name, "probes exported", case.id, sha256=digest)
    return site.files.path(digest)


def give_answers(
    site: Site, actor: Actor, case_id: str, upload: Upload, waiting: Progress | None = None
) -> tuple[str, int]:
    """They are added to the answers that the case holds."""
    with site.reading() as session:
        case = find(session, Case, case_id)
        digest, class_names = _probes_file(case), case.model.spec["class_names"]
    with zipfile.ZipFile(site.files.path(digest)) as probes:
        answers_in([(upload.name, upload.read(limits.TABLE_BYTES + 1))], probes, class_names)
    return _attempt(site, actor, case, upload, case.probe_count, waiting)


def _probes_file(case: Case) -> str:
    if case.kind != "probes":
        raise InvalidInput("this case has no probes")
    if case.probes_file is None:
        raise Conflict(f"the probes of this case are not ready: it is {case.attempts[0].status}")
    return case.probes_file


def _new_case(site: Site, actor: Actor, model_reference: str, kind: CaseKind, title: str) -> Case:
    with site.reading() as session:
        model = find(session, Model, model_reference)
    if reason := model.offer.lacks_leaks:
        raise InvalidInput(reason)
    return Case(id=new_id(), kind=kind, model_id=model.id, title=clean_name(title, "title"), opened_by=actor.name)


def _attempt(
    site: Site, actor: Actor, case: Case, upload: Upload | None, probes: int, waiting: Progress | None
) -> tuple[str, int]:
    """Trace the case with one more file or, without one, make its probes."""
    with site.reading() as session:
        model = session.get_one(Model, case.model_id)
        tried = Copy.model_id.in_([each.id for each in versions_tried(session, model, case.kind)])
        sold = session.scalar(select(func.count()).select_from(Copy).where(tried, Copy.status == "ready")) or 0
    if not sold:
        raise Conflict(f"no copy of {model.name!r} is ready, so there is nobody to trace")

    with site.storing(*([upload.file] if upload else [])) as (session, digests):
        session.add(case := session.get(Case, case.id) or case)
        if case.closed:
            raise Conflict("this case is closed; reopen it first")
        held_files = [each.sha256 for each in session.scalars(exhibits_at(case.id, len(case.attempts)))]
        if held_files and held_files[-1:] == digests and still_holds(case.attempts[-1], model, sold):
            return case.id, len(case.attempts)
        attempt = Attempt(
            id=new_id(),
            number=len(case.attempts) + 1,
            exhibit_count=len(held_files + digests),
            victim_ids=[],
            asked_by=actor.name,
            is_guarded=actor.role != "admin",
            changes=["Answers were given."] if case.attempts else [],
        )
        case.attempts.append(attempt)
        session.flush()
        if upload:
            named = {"file_name": fit_name(upload.name), "sha256": upload.sha256, "file": upload.sha256}
            session.add(StoredExhibit(case_id=case.id, number=attempt.exhibit_count, since=attempt.number, **named))
        action = "evidence submitted" if upload else "probes ordered"
        journal.record(session, actor.name, action, case.id, attempt=attempt.number, files=digests)
        is_short = probes * PASSES_A_PROBE * model.seconds_an_image < REQUEST_SECONDS
        held = jobs.enqueue(site, session, "trace" if upload else "probe", attempt.id, bool(waiting) or is_short)
    if held:
        perform(site, held, trace_attempt if upload else make_case_probes, waiting or no_progress)
    return case.id, attempt.number
