"""Score a leaked model's file, or its answers to probes, against one version's copies."""

import math
import zipfile

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from taggant.inputs.leaked import tensors_in
from taggant.inputs.probes import answers_in, clue_in_answers
from taggant.progress import Progress
from taggant.store.tables import Attempt, Case, Model
from taggant.tracing import Clue, trace_leak
from taggant.tracing.memory import effort_price
from taggant.tracing.verdict import rounds_of

from ..core.site import Site
from ..selling.loaded import recipe_of
from .details import Details
from .exhibits import exhibits_at
from .scored import Part, Scored


def score_file(site: Site, part: Part, progress: Progress) -> Scored:
    with site.reading() as session:
        file = session.scalars(exhibits_at(part.attempt.case_id, part.attempt.number)).one()
    tensors = tensors_in(site.files.get(file.file), file.file_name)
    return _scored(site, part, recipe_of(site, part.version).clue_in_weights(tensors), [file.number])


def score_answers(site: Site, part: Part, progress: Progress) -> Scored:
    attempt, spec = part.attempt, part.version.classifier_spec
    with site.reading() as session:
        held = session.scalars(exhibits_at(attempt.case_id, attempt.number)).all()
    sheets = [(each.file_name, site.files.get(each.file)) for each in held]
    with zipfile.ZipFile(site.files.path(attempt.case.probes_file or "")) as probes:
        answers = answers_in(sheets, probes, spec.class_names)
        clue = clue_in_answers(recipe_of(site, part.version), spec, probes, answers, progress)
    # Whoever saw each earlier sheet's result may have chosen which of them to overrule.
    price = (len(sheets) - 1) * math.log(2) if answers.is_corrected else 0
    return _scored(site, part, clue, [each.number for each in held], price)


def _scored(site: Site, part: Part, clue: Clue, exhibits: list[int], price: float = 0) -> Scored:
    recipe, line_up = recipe_of(site, part.version), part.line_up
    if part.attempt.is_guarded:
        with site.reading() as session:
            price += effort_price(_fruitless(session, part.version))
    leak = trace_leak(
        recipe,
        clue,
        line_up.keyring,
        part.version.level,
        part.tries,
        price=price,
        rejected_keys=line_up.rejected_keys,
        other_candidates=part.other_candidates,
    )
    rounds = {line_up.copy_ids[each]: rounds_of(recipe, line_up.rejected_keys.get(each, 0)) for each in leak.named}
    details = Details(
        carriers={copy_id: dict.fromkeys(exhibits, "") for copy_id in rounds},
        terms={copy_id: {"attempt": part.tries, "price": price, "rounds": each} for copy_id, each in rounds.items()},
        fitting=(clue.fitting, clue.total),
    )
    return Scored(leak.verdict, {"score": leak.score, "p_value": leak.p_value, "p_case": leak.p_case}, details)


def _fruitless(session: Session, model: Model) -> int:
    """How often investigators have traced a leak of any version, and named nobody."""
    tried = Attempt.is_guarded, Attempt.verdict == "inconclusive", Attempt.exhibit_count > 0, Case.kind != "images"
    query = select(func.count()).select_from(Attempt).join(Case).join(Model).where(Model.line_id == model.line_id)
    return session.scalar(query.where(*tried)) or 0
