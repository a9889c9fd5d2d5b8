"""Wait for a job on the command line, where there may be no worker."""

import sys
import time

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
