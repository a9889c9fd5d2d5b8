import logging
import threading
import time

from taggant.errors import Unavailable
from taggant.service.core import jobs
from taggant.service.core.site import Site

log = logging.getLogger(__name__)


def sweep_in_background(site: Site) -> None:
    def sweep() -> None:
        while True:
            try:
                jobs.sweep(site)
            except Unavailable as error:
                log.warning("no sweep: %s", error)
            time.sleep(site.settings.lease_seconds / 3)

    threading.Thread(target=sweep, daemon=True).start()
