import os
import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from taggant.logs import log_as_json
from taggant.service.core.site import Site

from . import console, routes
from .observing import Metrics, Observed
from .problems import MEDIA_TYPE, Problem, answer_with_problems
from .sign_in_limit import SignInLimiter

REFUSAL = {
    "description": "A problem document",
    "content": {MEDIA_TYPE: {"schema": Problem.model_json_schema()}},
}


def create_app(site: Site) -> FastAPI:
    refusals: dict[int | str, dict[str, Any]] = {"4XX": REFUSAL, "5XX": REFUSAL}
    # The interactive documentation pages would load scripts from other hosts.
    app = FastAPI(title="Taggant", version=version("taggant"), docs_url=None, redoc_url=None, responses=refusals)
    # Starlette would answer an empty id with the whole list, at an address that ignores any proxy.
    app.router.redirect_slashes = False
    app.state.site, app.state.sign_in_limiter, app.state.metrics = site, SignInLimiter(site), Metrics()
    app.add_middleware(Observed, metrics=app.state.metrics)
    answer_with_problems(app)
    for router in (*routes.ROUTERS, *console.ROUTERS):
        app.include_router(router)
    app.mount("/static", StaticFiles(directory=Path(console.__file__).with_name("static")))
    return app


def serve(site: Site, host: str, port: int) -> None:
    log_as_json()
    # Uploads are spooled through Python's temporary files, and hold the unmarked classifier.
    tempfile.tempdir = str(site.settings.scratch)
    os.umask(0o077)
    uvicorn.run(
        create_app(site),
        host=host,
        port=port,
        # Otherwise uvicorn obeys WEB_CONCURRENCY, which hosts set for other programs.
        workers=1,
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_graceful_shutdown=10,
    )
