"""Who did what and when, as a hash chain that only grows; and the key that signs for it."""

import json
import secrets
from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import Subquery, literal, select, union_all
from sqlalchemy.orm import Session

from taggant import limits
from taggant.errors import Conflict
from taggant.record.bundle import MANIFEST_FORMAT
from taggant.record.chain import START, chain_faults, link
from taggant.record.signing import canonical, public_pem, read_signed, sha256, succession
from taggant.store.tables import Buyer, Case, Copy, JournalEntry, Model, SigningKey, Token, now

from .lookup import PAGE, clean_name, paged
from .search import has_word, words_in
from .site import Site
from .views import Actor, JournalRow, JournalView, Page


def record(session: Session, who: str, action: str, subject_id: str, **details: Any) -> None:
    last = head(session)
    # The salt keeps a withheld entry from being guessed from its digest.
    facts = {
        "at": now().isoformat(),
        "who": who,
        "action": action,
        "subject": subject_id,
        "salt": secrets.token_hex(16),
    }
    content, number = canonical(facts | details), last["number"] + 1
    entry_hash = link(last["hash"], number, sha256(content))
    session.add(JournalEntry(number=number, subject_id=subject_id, content=content.decode(), hash=entry_hash))
    session.info["head"] = {"number": number, "hash": entry_hash}


def head(session: Session) -> dict[str, Any]:
    if "head" not in session.info:
        last = session.scalar(select(JournalEntry).order_by(JournalEntry.number.desc()).limit(1))
        session.info["head"] = {"number": last.number, "hash": last.hash} if last else {"number": 0, "hash": START}
    return dict(session.info["head"])


def signing_key(site: Site) -> SigningKey:
    with site.reading() as session:
        if key := session.scalar(select(SigningKey)):
            return key
    with site.writing() as session:
        if not (key := session.scalar(select(SigningKey))):
            session.add(key := SigningKey(private_bytes=secrets.token_bytes(32), successions=[]))
        return key


def public_key(site: Site) -> str:
    """The present key, and after it the earlier ones, which check older documents."""
    key = signing_key(site)
    earlier = (json.loads(each)["statement"]["previous"] for each in reversed(key.successions))
    return "".join([public_pem(key.private_bytes), *earlier])


def replace_signing_key(site: Site, actor: Actor) -> str:
    """The old key vouches for the new one, and is then forgotten."""
    key_id = signing_key(site).id
    with site.writing() as session:
        key, new = session.get_one(SigningKey, key_id), secrets.token_bytes(32)
        if len(key.successions) >= limits.KEY_CHANGES:
            raise Conflict(f"the signing key can be replaced {limits.KEY_CHANGES} times at most")
        key.private_bytes, key.successions = new, [*key.successions, succession(key.private_bytes, new)]
        record(session, actor.name, "signing key replaced", "site", public_key=public_pem(new))
    return public_key(site)


def list_entries(
    site: Site, offset: int = 0, limit: int = PAGE, who: str = "", action: str = "", subject: str = ""
) -> Page[JournalRow]:
    """Newest first. `who` and `action` are how those begin, and `subject` is an id or part of a name."""
    query = select(JournalEntry).order_by(JournalEntry.number.desc())
    for name, start in (("who", who), ("action", action)):
        if start.strip():
            spelt = canonical({name: clean_name(start, "filter")}).decode().removeprefix("{").removesuffix('"}')
            query = query.where(JournalEntry.content.icontains(spelt, autoescape=True))
    subjects = _subjects()
    if words := words_in(subject):
        named = select(subjects.c.id).where(*(has_word(word, subjects.c.name) for word in words))
        query = query.where(JournalEntry.subject_id.in_(named) | (JournalEntry.subject_id == words[0]))
    with site.reading() as session:
        page = paged(session, query, JournalRow.model_validate, offset, limit)
        ids = query.with_only_columns(JournalEntry.subject_id).offset(offset).limit(limit)
        known = {row.id: row for row in session.execute(select(subjects).where(subjects.c.id.in_(ids)))}
    for entry in page.items:
        if row := known.get(entry.subject_id):
            entry.subject_kind, entry.subject_name = row.kind, row.name
    return page


def _subjects() -> Subquery:
    copies = (
        select(Copy.id, literal("copy"), Buyer.name + "'s copy of " + Model.name)
        .select_from(Copy)
        .join(Buyer)
        .join(Model)
    )
    named = ((Model, Model.name), (Buyer, Buyer.name), (Token, Token.name), (Case, Case.title))
    rows = (
        select(table.id, literal(table.__name__.lower()).label("kind"), name.label("name")) for table, name in named
    )
    return union_all(*rows, copies).subquery()


def entries_after(session: Session, number: int) -> Iterator[JournalEntry]:
    query = select(JournalEntry).where(JournalEntry.number > number).order_by(JournalEntry.number)
    return iter(session.scalars(query.execution_options(yield_per=1000)))


def journal_faults(site: Site, outside_manifests: Sequence[bytes] = ()) -> list[str]:
    """Check the chain, and that it still holds the head that each manifest was signed for."""
    pem = public_key(site).encode()
    with site.reading() as session:
        stored = [text.encode() for text in session.scalars(select(Copy.manifest)) if text]
        manifests = [read_signed(each, pem, MANIFEST_FORMAT, "a manifest") for each in (*stored, *outside_manifests)]
        forged = [
            f"the manifest of copy {each.get('copy_id')} is not signed by this seller"
            for each, ok in manifests
            if not ok
        ]
        entries = (JournalView.model_validate(entry).model_dump() for entry in entries_after(session, 0))
        return forged + chain_faults(entries, [each["journal_head"] for each, ok in manifests if ok])
