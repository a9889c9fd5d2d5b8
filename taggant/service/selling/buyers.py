from collections.abc import Sequence

from sqlalchemy import select, update

from taggant import limits
from taggant.errors import Conflict, InvalidInput, TooLarge
from taggant.inputs.tables import read_table
from taggant.store.tables import Buyer, Token, new_id, now
from taggant.text import is_fit

from ..core import journal
from ..core.access import mint
from ..core.lookup import PAGE, clean_name, find, name_key, paged
from ..core.site import Site
from ..core.views import Actor, Page
from .views import BuyerView, BuyerWithToken

CSV_COLUMNS = {"name": ("name", "buyer", "buyer name", "company", "customer")}


def add_buyers(site: Site, actor: Actor, names: Sequence[str]) -> list[BuyerWithToken]:
    """All of them, or none."""
    if len(names) > limits.BULK_ROWS:
        raise TooLarge(f"at most {limits.BULK_ROWS:,} buyers can be added at once")
    buyers: dict[str, Buyer] = {}
    for name in map(clean_name, names):
        if name_key(name) in buyers:
            raise InvalidInput(f"{name!r} is given twice")
        buyers[name_key(name)] = Buyer(
            id=new_id(), name=name, name_key=name_key(name), suspended=False, created_at=now()
        )
    with site.writing() as session:
        if taken := session.scalar(select(Buyer.name).where(Buyer.name_key.in_(buyers)).limit(1)):
            raise Conflict(f"there is a buyer called {taken!r} already")
        session.add_all(buyers.values())
        session.flush()
        added = []
        for buyer in buyers.values():
            journal.record(session, actor.name, "buyer added", buyer.id, name=buyer.name)
            added.append(_with_token(buyer, mint(session, f"buyer {buyer.name}", "buyer", buyer.id)[1]))
        return added


def names_in_csv(data: bytes, file_name: str) -> list[str]:
    lines: dict[str, tuple[int, str]] = {}
    for line, (name,) in read_table(data, file_name, CSV_COLUMNS):
        if not any(letter.isalnum() for letter in name):
            raise InvalidInput(f"{file_name}, line {line}: {name!r} has no letter or digit")
        first, _ = lines.setdefault(name_key(name), (line, clean_name(name, f"name on line {line}")))
        if first != line:
            raise InvalidInput(f"{file_name}, line {line}: {name!r} is on line {first} too")
    return [name for _, name in lines.values()]


def get_buyer(site: Site, reference: str) -> BuyerView:
    with site.reading() as session:
        return BuyerView.model_validate(find(session, Buyer, reference))


def list_buyers(site: Site, offset: int = 0, limit: int = PAGE, search: str = "") -> Page[BuyerView]:
    if not is_fit(search):
        raise InvalidInput("the search holds a control character")
    query = select(Buyer).where(Buyer.name_key.contains(name_key(search), autoescape=True)).order_by(Buyer.name_key)
    with site.reading() as session:
        return paged(session, query, BuyerView.model_validate, offset, limit)


def set_suspended(site: Site, actor: Actor, reference: str, suspended: bool) -> BuyerView:
    """Suspension stops downloads. It never takes a buyer out of traces."""
    with site.writing() as session:
        buyer = find(session, Buyer, reference)
        if buyer.suspended != suspended:
            buyer.suspended = suspended
            journal.record(session, actor.name, "buyer suspended" if suspended else "buyer reinstated", buyer.id)
        return BuyerView.model_validate(buyer)


def replace_token(site: Site, actor: Actor, reference: str) -> BuyerWithToken:
    with site.writing() as session:
        buyer = find(session, Buyer, reference)
        session.execute(update(Token).filter_by(buyer_id=buyer.id).values(revoked=True))
        journal.record(session, actor.name, "token replaced", buyer.id)
        return _with_token(buyer, mint(session, f"buyer {buyer.name}", "buyer", buyer.id)[1])


def _with_token(buyer: Buyer, token: str) -> BuyerWithToken:
    return BuyerWithToken(token=token, **BuyerView.model_validate(buyer).model_dump())
