"""The worker of a scaled-out deployment. A message is only a nudge: the jobs table says what is to be done."""

from functools import cache
from typing import Any

from celery import Celery, signals

from taggant.errors import InvalidInput
from taggant.logs import log_as_json
from taggant.service.core.broker import RUN_NEXT_JOB
from taggant.service.core.site import Site

from .chores import sweep_in_background, tidy_in_background

LONGEST_JOB_SECONDS = 6 * 3600

app = Celery("taggant")
app.conf.update(
    task_ignore_result=True,
    task_time_limit=LONGEST_JOB_SECONDS,
    # CUDA cannot start in a forked child.
    worker_pool_start_method="spawn",
    worker_prefetch_multiplier=1,
    worker_proc_alive_timeout=120,
    broker_connection_retry_on_startup=True,
    broker_connection_max_retries=None,
)
_site = cache(Site)


@signals.setup_logging.connect
def _log_as_json(**_: Any) -> None:
    log_as_json()


@app.task(name=RUN_NEXT_JOB)
def run_next_job() -> None:
    from taggant.service.running import work

    work.run_next(_site())


def main(concurrency: int) -> None:
    site = _site()
    if not site.settings.broker_url:
        raise InvalidInput("set TAGGANT_BROKER_URL; without a broker, `taggant serve` runs its own worker")
    app.conf.broker_url = site.settings.broker_url
    sweep_in_background(site)
    tidy_in_background(site)
    app.worker_main(["--quiet", "worker", f"--concurrency={concurrency}", "--without-gossip", "--without-mingle"])
