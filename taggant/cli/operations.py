"""Running a deployment."""

import socket
from importlib import import_module
from pathlib import Path
from typing import Annotated

from typer import Option

from taggant.errors import InvalidInput

from .common import open_site
from .output import note


def serve(
    host: Annotated[str, Option(help="0.0.0.0 opens it to other machines.")] = "127.0.0.1",
    port: Annotated[int, Option(min=1, max=65535)] = 8000,
) -> None:
    """Serve the API and the console. Without a broker this also runs a worker."""
    from taggant.service.core.access import first_admin_token

    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        socket.create_server((host, port), family=family).close()
    except OSError as error:
        raise InvalidInput(f"cannot listen on {host}:{port}: {error.strerror}") from None
    site = open_site()
    if token := first_admin_token(site):
        print(f"The seller's token, shown only this once: {token}", flush=True)
    if not site.settings.broker_url:
        import_module("taggant.workers.embedded").keep_running()
    note(f"The console will be at http://{host}:{port}/console/")
    import_module("taggant.app.server").serve(site, host, port)


def worker(concurrency: Annotated[int, Option(min=1, help="Jobs at once. Keep to one a GPU.")] = 1) -> None:
    """Take jobs from TAGGANT_BROKER_URL."""
    import_module("taggant.workers.celery_app").main(concurrency)


def migrate() -> None:
    """Bring the database up to date. Every other command does so too."""
    open_site()


def backup(folder: Path) -> None:
    """Copy everything into a new folder. The service may be running."""
    from taggant.service.running.backup import back_up

    back_up(open_site(), folder)


def restore(folder: Path) -> None:
    """Fill an empty deployment from a backup. The service may be running."""
    from taggant.service.running.backup import restore

    restore(open_site(), folder)
