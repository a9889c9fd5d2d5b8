"""Buyers, and the seller's own tokens."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option, Typer

from taggant import limits
from taggant.errors import InvalidInput

from .common import BuyerName, Limit, Offset, Undo, open_site, operator, show
from .output import AsJson

buyers = Typer(name="buyers", help="Add, list, rename, suspend, retire and delete buyers.")
tokens = Typer(name="tokens", help="Give the seller's staff their own tokens.")
BUYER_COLUMNS = ("id", "name", "external_id", "suspended", "retired")
TOKEN_COLUMNS = ("id", "name", "role", "expires_at", "last_used_at", "revoked")
SECRET_COLUMNS = ("id", "name", "token")
State = Annotated[Literal["active", "suspended", "retired", "all"] | None, Option(show_default="all but retired")]


@buyers.command("add")
def add_buyers(
    names: Annotated[list[str] | None, Argument(metavar="NAME...")] = None,
    csv: Annotated[
        Path | None, Option(help="A CSV file with a 'name' column, and perhaps an 'external_id' column.")
    ] = None,
    external_id: Annotated[list[str] | None, Option(help="A shop's own id, once for each name.")] = None,
    as_json: AsJson = False,
) -> None:
    """Add buyers, and show their tokens this once."""
    from taggant.service.selling.buyers import add_buyers, buyers_in_csv

    names = names or []
    listed, their_ids = buyers_in_csv(csv.read_bytes(), csv.name) if csv else ([], [])
    if not names + listed:
        raise InvalidInput("give a name, or --csv")
    added = add_buyers(open_site(), operator(), names + listed, (external_id or [""] * len(names)) + their_ids)
    show(added[0] if len(added) == 1 and not csv else added, as_json, SECRET_COLUMNS)


@buyers.command("list")
def list_buyers(
    search: str = "", state: State = None, offset: Offset = 0, limit: Limit = 100, as_json: AsJson = False
) -> None:
    """List buyers."""
    from taggant.service.selling.buyers import list_buyers

    show(list_buyers(open_site(), offset, limit, search, state), as_json, BUYER_COLUMNS)


@buyers.command()
def rename(buyer: BuyerName, new_name: str, as_json: AsJson = False) -> None:
    """Rename a buyer. Its manifests still verify."""
    from taggant.service.selling.buyers import update_buyer

    show(update_buyer(open_site(), operator(), buyer, new_name), as_json, BUYER_COLUMNS)


@buyers.command()
def set_external_id(buyer: BuyerName, external_id: str, as_json: AsJson = False) -> None:
    """Give a buyer the id that a shop or a CRM knows it by. An empty one removes it."""
    from taggant.service.selling.buyers import update_buyer

    show(update_buyer(open_site(), operator(), buyer, external_id=external_id), as_json, BUYER_COLUMNS)


@buyers.command()
def retire(buyer: BuyerName, undo: Undo = False, as_json: AsJson = False) -> None:
    """Hide a buyer and stop sales to it. Its copies are still traced."""
    from taggant.service.selling.buyers import update_buyer

    show(update_buyer(open_site(), operator(), buyer, retired=not undo), as_json, BUYER_COLUMNS)


@buyers.command()
def delete(buyer: BuyerName) -> None:
    """Delete a buyer who has never had a copy."""
    from taggant.service.selling.buyers import delete_buyer

    delete_buyer(open_site(), operator(), buyer)


@buyers.command()
def suspend(buyer: BuyerName, as_json: AsJson = False) -> None:
    """Stop a buyer's downloads. Its copies are still traced."""
    from taggant.service.selling.buyers import set_suspended

    show(set_suspended(open_site(), operator(), buyer, True), as_json, BUYER_COLUMNS)


@buyers.command()
def reinstate(buyer: BuyerName, as_json: AsJson = False) -> None:
    """Let a suspended buyer download again."""
    from taggant.service.selling.buyers import set_suspended

    show(set_suspended(open_site(), operator(), buyer, False), as_json, BUYER_COLUMNS)


@buyers.command()
def replace_token(buyer: BuyerName, as_json: AsJson = False) -> None:
    """Give a buyer a new token. The old one stops working."""
    from taggant.service.selling.buyers import replace_token

    show(replace_token(open_site(), operator(), buyer), as_json, SECRET_COLUMNS)


@tokens.command("add")
def add_token(
    name: str,
    role: Literal["admin", "investigator", "shop"] = "investigator",
    days: Annotated[int | None, Option(min=1, max=limits.TOKEN_DAYS, show_default="no expiry")] = None,
    as_json: AsJson = False,
) -> None:
    """Make a named token, and show it this once."""
    from taggant.service.core.access import add_token

    show(add_token(open_site(), operator(), name, role, days), as_json, SECRET_COLUMNS)


@tokens.command("list")
def list_tokens(offset: Offset = 0, limit: Limit = 100, as_json: AsJson = False) -> None:
    """List the seller's tokens."""
    from taggant.service.core.access import list_tokens

    show(list_tokens(open_site(), offset, limit), as_json, TOKEN_COLUMNS)


@tokens.command()
def revoke(token_id: str, as_json: AsJson = False) -> None:
    """Stop a token, and its console sessions."""
    from taggant.service.core.access import revoke_token

    show(revoke_token(open_site(), operator(), token_id), as_json, TOKEN_COLUMNS)
