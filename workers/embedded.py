"""The worker of `taggant serve`: a child process that polls the jobs table."""

import logging
import os
import subprocess
import sys
import threading
import time
from contextlib import suppress

from taggant.errors import Unavailable
from taggant.logs import log_as_json
from taggant.service.core.site import Site

from .chores import sweep_in_background

POLL_SECONDS = 0.1
# Builds give way to requests.
NICENESS = 5
log = logging.getLogger(__name__)


def keep_running() -> None:
    """Start the child, and start it again whenever it dies, for as long as this process lives."""

    def supervise() -> None:
        while True:
            # -P keeps the current folder, which may hold anything, off the child's import path.
            with subprocess.Popen([sys.executable, "-P", "-m", __name__], stdin=subprocess.PIPE) as child:
                log.warning("the worker ended with status %s", child.wait())
            time.sleep(1)

    threading.Thread(target=supervise, daemon=True).start()


def _end_with_parent() -> None:
    # The pipe closes however the parent ends, even if it is killed.
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


def main() -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    os.nice(NICENESS)
    log_as_json()
    from taggant.service.running import work

    site = Site()
    sweep_in_background(site)
    while True:
        try:
            if work.run_next(site):
                continue
        except Unavailable as error:
            logging.warning("no job taken: %s", error)
            time.sleep(1)
        time.sleep(POLL_SECONDS)


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main()
