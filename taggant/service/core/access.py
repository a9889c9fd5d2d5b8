"""Tokens and console sessions. Only their hashes are stored."""

import hashlib
import hmac
import secrets
from contextlib import suppress
from datetime import timedelta

from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from taggant.errors import Conflict, NotFound, Unauthenticated, Unavailable
from taggant.store.tables import SignIn, Token, now

from . import journal
from .lookup import PAGE, clean_name, find, paged
from .site import Site
from .views import Actor, NewToken, Page, Role, SellerRole, TokenView

TOKEN_PREFIX = "tgt_"
CONFIGURED_ADMIN = Actor(name="configured admin", role="admin")
SIGN_IN_LASTS = timedelta(hours=12)
# Writing at every use would make every request wait for the one writer.
LAST_USE_PRECISION = timedelta(minutes=1)


def digest_of(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def mint(
    session: Session, name: str, role: Role, buyer_id: str | None = None, days: int | None = None
) -> tuple[Token, str]:
    secret = TOKEN_PREFIX + secrets.token_urlsafe(32)
    expires_at = now() + timedelta(days) if days else None
    token = Token(name=name, role=role, buyer_id=buyer_id, digest=digest_of(secret), expires_at=expires_at)
    session.add(token)
    return token, secret


def authenticate(site: Site, token: str) -> Actor:
    return CONFIGURED_ADMIN if _is_configured_admin(site, token) else _holder_of(site, digest_of(token))


def add_token(site: Site, actor: Actor, name: str, role: SellerRole, days: int | None = None) -> NewToken:
    name = clean_name(name)
    with site.writing() as session:
        if name == CONFIGURED_ADMIN.name or session.scalar(
            select(Token).filter_by(name=name, buyer_id=None, revoked=False)
        ):
            raise Conflict(f"there is a token called {name!r} already")
        token, secret = mint(session, name, role, days=days)
        session.flush()
        journal.record(session, actor.name, "token added", token.id, name=name, role=role)
        return NewToken(token=secret, **TokenView.model_validate(token).model_dump())


def first_admin_token(site: Site) -> str | None:
    """A new token if the seller has never had one, so that the server is never open and never locked."""
    with site.reading() as session:
        if site.settings.admin_token or session.scalar(select(Token.id).filter_by(role="admin").limit(1)):
            return None
    try:
        return add_token(site, Actor(name="first start", role="admin"), "admin", "admin").token
    except Conflict:
        return None


def revoke_token(site: Site, actor: Actor, token_id: str) -> TokenView:
    with site.writing() as session:
        token = find(session, Token, token_id)
        if token.buyer_id:
            raise NotFound("that is a buyer's token; replace it instead")
        if not token.revoked:
            token.revoked = True
            journal.record(session, actor.name, "token revoked", token.id, name=token.name)
        return TokenView.model_validate(token)


def list_tokens(site: Site, offset: int = 0, limit: int = PAGE) -> Page[TokenView]:
    with site.reading() as session:
        query = select(Token).filter_by(buyer_id=None).order_by(Token.created_at, Token.id)
        return paged(session, query, TokenView.model_validate, offset, limit)


def sign_in(site: Site, token: str) -> str:
    """The secret of a new console session, for a token that `authenticate` has accepted."""
    secret = secrets.token_urlsafe(32)
    # A seller chooses the configured token, so its plain hash might be guessed. This one needs the cookie too.
    token_digest = digest_of(secret + token if _is_configured_admin(site, token) else token)
    with site.writing() as session:
        session.execute(delete(SignIn).where(SignIn.expires_at < now()))
        session.add(SignIn(digest=digest_of(secret), token_digest=token_digest, expires_at=now() + SIGN_IN_LASTS))
    return secret


def signed_in(site: Site, secret: str) -> Actor:
    with site.reading() as session:
        found = session.get(SignIn, digest_of(secret))
    if found is None or found.expires_at < now():
        raise Unauthenticated("sign in first")
    configured = site.settings.admin_token
    if configured and found.token_digest == digest_of(secret + configured.get_secret_value()):
        return CONFIGURED_ADMIN
    return _holder_of(site, found.token_digest)


def sign_out(site: Site, secret: str) -> None:
    with site.writing() as session:
        session.execute(delete(SignIn).filter_by(digest=digest_of(secret)))


def _is_configured_admin(site: Site, token: str) -> bool:
    configured = site.settings.admin_token
    return configured is not None and hmac.compare_digest(digest_of(token), digest_of(configured.get_secret_value()))


def _holder_of(site: Site, digest: str) -> Actor:
    with site.reading() as session:
        token = session.scalar(select(Token).filter_by(digest=digest, revoked=False))
    if token is None:
        raise Unauthenticated("this token is not valid")
    if token.expires_at and token.expires_at < now():
        raise Unauthenticated("this token has expired")
    if token.last_used_at is None or token.last_used_at < now() - LAST_USE_PRECISION:
        # A full disk must not lock everybody out of reading.
        with suppress(Unavailable), site.writing() as session:
            session.execute(update(Token).filter_by(id=token.id).values(last_used_at=now()))
    return Actor.model_validate(token)
