"""Run one job. Both kinds of worker, and the command line, come through here."""

from taggant.progress import Progress, no_progress

from ..core import jobs
from ..core.leases import Handler, perform
from ..core.site import Site
from ..investigating.attempts import trace_attempt
from ..investigating.probing import make_case_probes
from ..selling.building import build_copy
from ..selling.registration import fit_model

HANDLERS: dict[str, Handler] = {
    "fit": fit_model,
    "build": build_copy,
    "trace": trace_attempt,
    "probe": make_case_probes,
}


def run(site: Site, job_id: str, progress: Progress = no_progress) -> bool:
    """Do the job if it is waiting, and say whether it was. Asking twice, or in two places at once, is harmless."""
    if held := jobs.claim(site, job_id):
        perform(site, held, HANDLERS[held.kind], progress)
    return held is not None


def run_next(site: Site) -> bool:
    """Do the most pressing job, and say whether there was one."""
    while job_id := jobs.next_queued(site):
        if run(site, job_id):
            return True
    return False
