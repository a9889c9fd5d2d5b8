"""The job that makes a case's probes."""

import tempfile

from taggant.inputs.framing import uncropped
from taggant.inputs.probes import pack_probes
from taggant.progress import Progress
from taggant.store.tables import Attempt
from taggant.tracing import make_probes

from ..core import jobs, journal
from ..core.site import Site
from ..selling.loaded import recipe_of, samples_of

# So much of the case's id begins each probe's name.
PREFIX = 6


def make_case_probes(site: Site, held: jobs.Claim, progress: Progress) -> None:
    with site.reading() as session:
        case = session.get_one(Attempt, held.job_id).case
        model, spec = case.model, case.model.classifier_spec
    probes = make_probes(recipe_of(site, model), samples_of(site, model)[0], case.probe_count, None, progress)
    with tempfile.TemporaryFile(dir=site.settings.scratch) as packed:
        pack_probes(uncropped(probes, spec.framing) if case.is_uncropped else probes, case.id[:PREFIX], packed)
        with site.storing(packed) as (session, (digest,)):
            jobs.finish(site, session, held)
            attempt = session.get_one(Attempt, held.job_id)
            attempt.verdict, attempt.case.probes_file = "inconclusive", digest
            journal.record(session, attempt.asked_by, "probes made", case.id, probes=digest, count=len(probes))
