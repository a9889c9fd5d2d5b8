"""Answers that wait for a job to end, so that a caller need not poll."""

import time
from collections.abc import Callable
from typing import Annotated, TypeVar

import anyio
from fastapi import Query
from starlette.concurrency import run_in_threadpool

from taggant import limits
from taggant.service.core.jobs import UNFINISHED
from taggant.service.investigating.views import CaseView
from taggant.service.selling.views import CopyView, ModelView

Wait = Annotated[
    float, Query(ge=0, le=limits.WAIT_SECONDS, description="Seconds to wait for `status` to be ready or failed.")
]
Waited = TypeVar("Waited", ModelView, CopyView, CaseView)
# A job may end in any process, so the database is asked: less often as the wait goes on.
SHORTEST_PAUSE, LONGEST_PAUSE = 0.03, 1.0
# A large case is slow to read, and waiting must not take a core from the job.
RESTS_PER_READ = 20


async def once_ended(read: Callable[[], Waited], seconds: float) -> Waited:
    """Holds no thread or connection while it waits."""
    started = asked = time.monotonic()
    while (view := await run_in_threadpool(read)).status in UNFINISHED:
        if (waited := time.monotonic() - started) >= seconds:
            break
        rest = RESTS_PER_READ * (time.monotonic() - asked)
        await anyio.sleep(min(max(SHORTEST_PAUSE, waited / 10, rest), LONGEST_PAUSE, seconds - waited))
        asked = time.monotonic()
    return view
