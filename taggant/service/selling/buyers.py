from collections import Counter
from collections.abc import Collection, Sequence
from datetime import timedelta
from itertools import zip_longest

from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from taggant import limits
from taggant.errors import Conflict, InvalidInput, TooLarge
from taggant.inputs.tables import read_table
from taggant.store.tables import Buyer, Copy, Token, new_id, now
from taggant.text import name_key

from ..core import journal
from ..core.access import mint
from ..core.lookup import PAGE, clean_name, find, paged, rename
from ..core.search import has_word, words_in
from ..core.site import Site
from ..core.views import Actor, Page
from .copies import forget_failed_orders
from .views import BuyerState, BuyerView, BuyerWithToken

CSV_COLUMNS = {"name": ("name", "buyer", "buyer name", "company", "customer"), "external id": ("external id",)}
# For this long, whoever added a buyer may ask again and get a token.
RETRY_WINDOW = timedelta(days=1)


def add_buyers(
    site: Site, actor: Actor, names: Sequence[str], external_ids: Sequence[str | None] = ()
) -> list[BuyerWithToken]:
    """All of them, or none. One whose name and external id are both known is given again, so a retry is safe."""
    if len(names) > limits.BULK_ROWS:
        raise TooLarge(f"at most {limits.BULK_ROWS:,} buyers can be added at once")
    if external_ids and len(external_ids) != len(names):
        raise InvalidInput(f"there are {len(names)} names and {len(external_ids)} external ids; give one for each")
    wanted = list(zip_longest(map(clean_name, names), map(_clean_external_id, external_ids)))
    keys, ids = [name_key(name) for name, _ in wanted], [each for _, each in wanted if each]
    for given, spellings in ((keys, [name for name, _ in wanted]), (ids, ids)):
        if repeated := next((each for each, count in Counter(given).items() if count > 1), None):
            raise InvalidInput(f"{spellings[given.index(repeated)]!r} is given twice")
    with site.writing() as session:
        by_key = {each.name_key: each for each in session.scalars(select(Buyer).where(Buyer.name_key.in_(keys)))}
        by_id = {each.external_id: each for each in session.scalars(select(Buyer).where(Buyer.external_id.in_(ids)))}
        buyers = []
        for key, (name, external_id) in zip(keys, wanted, strict=True):
            if (known := by_id.get(external_id)) and known.name_key != key:
                raise Conflict(f"the external id {external_id!r} belongs to {known.name!r}")
            if not known and key in by_key:
                raise Conflict(
                    f"there is a {'retired ' * by_key[key].retired}buyer called {by_key[key].name!r} already"
                )
            new = {"name": name, "name_key": key, "external_id": external_id, "added_by": actor.name}
            buyers.append(known or Buyer(id=new_id(), **new))
        withheld = _past_retrying(session, actor, by_id.values())
        session.add_all(buyers)
        session.flush()
        for buyer in buyers:
            if buyer.id not in withheld:
                action = "token added" if buyer.external_id in by_id else "buyer added"
                journal.record(session, actor.name, action, buyer.id, name=buyer.name)
        return [_with_token(buyer, None if buyer.id in withheld else _new_token(session, buyer)) for buyer in buyers]


def _past_retrying(session: Session, actor: Actor, known: Collection[Buyer]) -> set[str]:
    """A token opens a buyer's copies, so only somebody whose first answer may have been lost gets another."""
    is_spent = Token.last_used_at.is_not(None) | Token.revoked
    spent = session.scalars(select(Token.buyer_id).where(Token.buyer_id.in_([each.id for each in known]), is_spent))
    late = {each.id for each in known if each.added_by != actor.name or each.created_at < now() - RETRY_WINDOW}
    return late | set(filter(None, spent))


def _clean_external_id(text: str | None) -> str | None:
    return clean_name(text, "external id") if text and text.strip() else None


def buyers_in_csv(data: bytes, file_name: str) -> tuple[list[str], list[str]]:
    """Their names, and their external ids, which may be empty."""
    lines: dict[str, int] = {}
    names, rows = [], read_table(data, file_name, CSV_COLUMNS, optional=["external id"]).rows
    for line, (name, _) in rows:
        if not any(letter.isalnum() for letter in name):
            raise InvalidInput(f"{file_name}, line {line}: {name!r} has no letter or digit")
        if (first := lines.setdefault(name_key(name), line)) != line:
            raise InvalidInput(f"{file_name}, line {line}: {name!r} is on line {first} too")
        names.append(clean_name(name, f"name on line {line}"))
    return names, [external_id for _, (_, external_id) in rows]


def get_buyer(site: Site, reference: str) -> BuyerView:
    with site.reading() as session:
        return BuyerView.model_validate(find(session, Buyer, reference))


def list_buyers(
    site: Site,
    offset: int = 0,
    limit: int = PAGE,
    search: str = "",
    state: BuyerState | None = None,
    external_id: str | None = None,
) -> Page[BuyerView]:
    """Every word of `search` must be in the name, or be the external id."""
    words = (has_word(word, Buyer.name, Buyer.name_key) | (Buyer.external_id == word) for word in words_in(search))
    query = select(Buyer).where(*words).order_by(Buyer.name_key)
    if external_id is not None:
        query = query.where(Buyer.external_id == clean_name(external_id, "external id"))
    if state != "all":
        query = query.where(Buyer.retired == (state == "retired"))
    if state in ("active", "suspended"):
        query = query.where(Buyer.suspended == (state == "suspended"))
    with site.reading() as session:
        return paged(session, query, BuyerView.model_validate, offset, limit)


def names_of(site: Site, buyer_ids: Collection[str]) -> dict[str, str]:
    with site.reading() as session:
        names = dict(session.execute(select(Buyer.id, Buyer.name).where(Buyer.id.in_(buyer_ids))).all())
    return {each: names.get(each, "A deleted buyer") for each in buyer_ids}


def update_buyer(
    site: Site,
    actor: Actor,
    reference: str,
    name: str | None = None,
    external_id: str | None = None,
    retired: bool | None = None,
) -> BuyerView:
    """An empty external id removes it. A retired buyer is hidden and gets no new copy, and is still traced."""
    with site.writing() as session:
        buyer = find(session, Buyer, reference)
        if name is not None and name != (was := buyer.name):
            rename(session, buyer, name)
            session.execute(update(Token).filter_by(buyer_id=buyer.id).values(name=f"buyer {buyer.name}"))
            journal.record(session, actor.name, "buyer renamed", buyer.id, was=was, name=buyer.name)
        if external_id is not None and (given := _clean_external_id(external_id)) != buyer.external_id:
            if given and (holder := session.scalar(select(Buyer.name).filter_by(external_id=given))):
                raise Conflict(f"the external id {given!r} belongs to {holder!r}")
            buyer.external_id = given
            journal.record(session, actor.name, "external id changed", buyer.id, external_id=given)
        if retired is not None and retired != buyer.retired:
            buyer.retired = retired
            journal.record(session, actor.name, "buyer retired" if retired else "buyer brought back", buyer.id)
        return BuyerView.model_validate(buyer)


def delete_buyer(site: Site, actor: Actor, reference: str) -> None:
    with site.writing() as session:
        buyer = find(session, Buyer, reference)
        forget_failed_orders(session, buyer.name, Copy.buyer_id == buyer.id)
        session.execute(delete(Token).filter_by(buyer_id=buyer.id))
        session.delete(buyer)
        journal.record(session, actor.name, "buyer deleted", buyer.id, name=buyer.name)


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
        return _with_token(buyer, _new_token(session, buyer))


def _new_token(session: Session, buyer: Buyer) -> str:
    return mint(session, f"buyer {buyer.name}", "buyer", buyer.id)[1]


def _with_token(buyer: Buyer, token: str | None) -> BuyerWithToken:
    return BuyerWithToken(token=token, **BuyerView.model_validate(buyer).model_dump())
