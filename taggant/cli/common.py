"""What the commands that work on a deployment share."""

import getpass
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from taggant.errors import InvalidInput

from .output import print_json, print_table

if TYPE_CHECKING:
    from taggant.service.core.site import Site
    from taggant.service.core.views import Actor

ModelName = Annotated[str, Argument(metavar="MODEL", help="A name or an id.")]
BuyerName = Annotated[str, Argument(metavar="BUYER", help="A name or an id.")]
Offset = Annotated[int, Option(min=0, max=10**9, help="Rows to skip.")]
Limit = Annotated[int, Option(min=1, max=10**9, help="Rows to show.")]
Undo = Annotated[bool, Option("--undo", help="Bring it back.")]
SERVER = "TAGGANT_SERVER"


def open_site() -> "Site":
    if os.environ.get(SERVER):
        raise InvalidInput(
            f"only `trace`, `leaks` and `cases` work through a server; unset {SERVER} to use this machine's records"
        )
    from taggant.service.core.site import Site

    return Site()


def operator() -> "Actor":
    """Whoever can run commands has the database, and so is an admin."""
    from taggant.service.core.views import Actor

    user = f"user {os.getuid()}"
    with suppress(KeyError, OSError):
        user = getpass.getuser()
    return Actor(name=f"{user} (command line)", role="admin")


def show(result: Any, as_json: bool, columns: Sequence[str]) -> None:
    """A view, a list of them, or a page of them."""
    dumped = (
        [each.model_dump(mode="json") for each in result]
        if isinstance(result, list)
        else result.model_dump(mode="json")
    )
    if as_json:
        print_json(dumped)
        return
    rows = dumped if isinstance(dumped, list) else dumped.get("items", [dumped])
    print_table([{column: _costs(row) if column == "costs" else row[column] for column in columns} for row in rows])
    if isinstance(dumped, dict) and dumped.get("total", 0) > len(rows):
        print(f"{len(rows)} of {dumped['total']}; see --offset and --limit.")


def _costs(row: dict[str, Any]) -> str | float | None:
    """Format 1 measured one figure, on clean samples."""
    from taggant.service.selling.views import CostView

    measured = ", ".join(f"{name} {CostView(**cost)}" for name, cost in row["costs"].items())
    return measured or row.get("expected_cost", row.get("accuracy_cost"))
