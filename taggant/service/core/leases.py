"""Work on a claimed job while keeping its lease, and settle the job however the work ends."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress

from taggant.errors import TaggantError, Unavailable, summary
from taggant.progress import Progress, no_progress

from . import jobs
from .site import Site

Handler = Callable[[Site, jobs.Claim, Progress], None]
log = logging.getLogger(__name__)


def perform(site: Site, held: jobs.Claim, handler: Handler, progress: Progress = no_progress) -> None:
    done, ended = 0.0, threading.Event()

    def report(share: float) -> None:
        nonlocal done
        done = share
        progress(share)

    def beat() -> None:
        while not ended.wait(min(1, site.settings.lease_seconds / 4)):
            with suppress(Unavailable):
                jobs.heartbeat(site, held, done)

    threading.Thread(target=beat, daemon=True).start()
    try:
        handler(site, held, report)
        log.info("job done", extra={"job": held.job_id, "kind": held.kind})
    except jobs.LeaseLost:
        log.warning("job taken over", extra={"job": held.job_id})
    except KeyboardInterrupt:
        with suppress(jobs.LeaseLost, Unavailable):
            jobs.hand_back(site, held)
        raise
    except Exception as error:
        is_refusal = isinstance(error, TaggantError) and not isinstance(error, Unavailable)
        log.error("job failed: %s", summary(error), extra={"job": held.job_id}, exc_info=not is_refusal)
        # If this cannot be written either, the lease runs out and the sweep takes the job back.
        with suppress(jobs.LeaseLost, Unavailable):
            reason = error.strerror if isinstance(error, OSError) and error.strerror else summary(error)
            jobs.give_up(site, held, reason, may_retry=not is_refusal)
    finally:
        ended.set()
