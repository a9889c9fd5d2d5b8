"""Wait for a job on the command line, where there may be no worker."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from taggant.progress import Progress, no_progress

from ..core import jobs
from ..core.site import Site

POLL_SECONDS = 0.05
# A running worker takes a job within this time, and spares this process the import of torch.
HEAD_START_SECONDS = 0.3


def wait_for_job(site: Site, job_id: str, progress: Progress = no_progress) -> None:
    """Return when the job has ended, doing it here unless a worker is at it."""
    start_at = time.monotonic() + (0 if "torch" in sys.modules else HEAD_START_SECONDS)
    while True:
        status, done = jobs.state_of(site, job_id)
        progress(done)
        if status in ("ready", "failed"):
            return
        if status == "queued" and time.monotonic() >= start_at:
            from . import work

            work.run(site, job_id, progress)
        else:
            time.sleep(POLL_SECONDS)
            jobs.sweep(site)


@contextmanager
def cancelled_if_interrupted(site: Site, job_id: str) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        with site.writing() as session:
            jobs.cancel(site, session, job_id, "it was interrupted")
        raise


def take_over_if_abandoned(site: Site, job_id: str) -> None:
    with site.reading() as session:
        is_abandoned = jobs.is_abandoned(session, job_id)
    if is_abandoned:
        wait_for_job(site, job_id)
