"""Running a deployment."""

import socket
from importlib import import_module
from pathlib import Path
from typing import Annotated

from typer import Option

from taggant.errors import Damaged, InvalidInput

from .common import open_site, operator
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
    import_module("taggant.workers.chores").tidy_in_background(site)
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
    """Copy everything into a new folder. The service may be running. The exit status is 1 if anything is damaged."""
    from taggant.service.running.backup import back_up
    from taggant.settings import settings_from_environment

    _report(back_up(settings_from_environment(), folder), "is saved, so keep your older backups too")


def restore(folder: Path) -> None:
    """Fill an empty deployment from a backup. The exit status is 1 if anything in it is damaged."""
    from taggant.service.running.backup import restore

    _report(restore(open_site(), operator(), folder), "is restored; look for these in an older backup")


def tidy(
    unknown: Annotated[bool, Option(help="Also remove every stored file that no record refers to.")] = False,
) -> None:
    """Remove what interrupted work left behind over an hour ago. Servers and workers do this themselves."""
    from taggant.service.running import tidying

    site = open_site()
    tidied = tidying.tidy(site, unknown)
    print(f"Removed {tidied.partial_files} unfinished and {tidied.unused_files} unused files.")
    if not unknown and (left := tidying.count_unknown_files(site)):
        print(f"No record refers to {left} more. Unless records have been lost, --unknown can remove them.")


def _report(faults: list[str], rest: str) -> None:
    for fault in faults:
        note(f"damaged: {fault}")
    if faults:
        raise Damaged(f"all but the {len(faults)} listed above {rest}")
