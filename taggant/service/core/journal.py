"""Who did what and when, as a hash chain that only grows; and the key that signs for it."""

import secrets
from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import Subquery, literal, select, union_all
from sqlalchemy.orm import Session

from taggant.record.bundle import MANIFEST_FORMAT
from taggant.record.chain import START, chain_faults, link
from taggant.record.signing import canonical, public_pem, read_signed, sha256
from taggant.store.tables import Buyer, Case, Copy, JournalEntry, Model, SigningKey, Token, now

from .lookup import PAGE, clean_name, paged
from .site import Site
from .views import JournalRow, JournalView, Page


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


def signing_key(site: Site) -> bytes:
    with site.reading() as session:
        if key := session.scalar(select(SigningKey.private_bytes)):
            return key
    with site.writing() as session:
        if not (key := session.scalar(select(SigningKey.private_bytes))):
            session.add(SigningKey(private_bytes=(key := secrets.token_bytes(32))))
        return key


def public_key(site: Site) -> str:
    return public_pem(signing_key(site))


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
    if subject.strip():
        text = clean_name(subject, "filter")
        named = select(subjects.c.id).where(subjects.c.name.icontains(text, autoescape=True))
        query = query.where(JournalEntry.subject_id.in_(named) | (JournalEntry.subject_id == text))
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
