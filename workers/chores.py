"""What a long-running process does now and then."""

import logging
import threading
import time
from collections.abc import Callable

from taggant.errors import TaggantError
from taggant.service.core import jobs
from taggant.service.core.site import Site
from taggant.service.running import tidying

log = logging.getLogger(__name__)


def sweep_in_background(site: Site) -> None:
    _repeat(jobs.sweep, site, site.settings.lease_seconds / 3)


def tidy_in_background(site: Site) -> None:
    _repeat(tidying.tidy, site, tidying.GRACE_SECONDS)


def _repeat(chore: Callable[[Site], object], site: Site, seconds: float) -> None:
    def loop() -> None:
        while True:
            try:
                chore(site)
            # Nothing would notice if this thread ended.
            except Exception as error:
                log.warning("no %s: %s", chore.__name__, error, exc_info=not isinstance(error, TaggantError))
            time.sleep(seconds)

    threading.Thread(target=loop, daemon=True).start()
