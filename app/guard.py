"""Who may call a route, and how much they may send. Both are settled before the body is read."""

import time
from collections import deque
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Annotated, Any, ClassVar

from fastapi import Depends, HTTPException, Request, Response
from fastapi.routing import APIRoute
from starlette.concurrency import run_in_threadpool
from starlette.types import Message

from taggant import limits
from taggant.errors import Forbidden, TooManySignIns, Unauthenticated
from taggant.service.core import access
from taggant.service.core.site import Site
from taggant.service.core.views import Actor, Role

ADMIN: tuple[Role, ...] = ("admin",)
SELLER: tuple[Role, ...] = ("admin", "investigator")
ANY_ROLE: tuple[Role, ...] = ("admin", "investigator", "buyer")
BUYER: tuple[Role, ...] = ("buyer",)
REMEMBERED_ADDRESSES = 10_000


class SignInLimiter:
    """Refuses an address that keeps guessing. Only a token that a person chose can be guessed at all."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._failures: dict[str, deque[float]] = {}
        self._known: set[str] = set()

    def admit(self, request: Request, token: str) -> Actor:
        address = request.client.host if request.client else ""
        failures = self._failures.get(address, deque(maxlen=limits.FAILED_SIGN_INS_A_MINUTE))
        is_barred = len(failures) == failures.maxlen and failures[0] > time.monotonic() - 60
        try:
            actor = access.authenticate(self._site, token)
        except Unauthenticated:
            if not is_barred:
                if len(self._failures) > REMEMBERED_ADDRESSES:
                    self._failures.clear()
                self._failures.setdefault(address, failures).append(time.monotonic())
                raise
        else:
            # So one guesser behind a shared address does not lock out those who hold real tokens.
            if actor is not access.CONFIGURED_ADMIN:
                return actor
            if address in self._known or not is_barred:
                self._known.add(address)
                return actor
        raise TooManySignIns("too many failed sign-ins; wait a minute")


class GuardedRoute(APIRoute):
    """FastAPI's own dependencies run only after a whole upload has been read."""

    # None lets anybody in.
    roles: ClassVar[tuple[Role, ...] | None]
    body_limit: ClassVar[int]

    def identify(self, request: Request) -> Actor:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not token.strip():
            raise Unauthenticated("send a token as 'Authorization: Bearer TOKEN'")
        sign_in_limiter: SignInLimiter = request.app.state.sign_in_limiter
        return sign_in_limiter.admit(request, token.strip())

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def guarded(request: Request) -> Response:
            if self.roles is not None:
                request.state.actor = actor = await run_in_threadpool(self.identify, request)
                if actor.role not in self.roles:
                    raise Forbidden(f"this is not open to the role {actor.role!r}")
            return await handle(_limited(request, self.body_limit))

        return guarded


def guard(
    roles: tuple[Role, ...] | None,
    body_limit: int = limits.OTHER_BODY_BYTES,
    base: type[GuardedRoute] = GuardedRoute,
) -> type[GuardedRoute]:
    return type(base.__name__, (base,), {"roles": roles, "body_limit": body_limit})


def _limited(request: Request, limit: int) -> Request:
    refusal = HTTPException(413, f"the request is larger than {limit // limits.MIB} MiB")
    with suppress(ValueError):
        if int(request.headers.get("content-length", "0")) > limit:
            raise refusal
    received = 0

    async def receive() -> Message:
        nonlocal received
        message = await request.receive()
        received += len(message.get("body", b""))
        if received > limit:
            raise refusal
        return message

    return Request(request.scope, receive)


async def _site(request: Request) -> Site:
    site: Site = request.app.state.site
    return site


async def _actor(request: Request) -> Actor:
    actor: Actor = request.state.actor
    return actor


TheSite = Annotated[Site, Depends(_site)]
Caller = Annotated[Actor, Depends(_actor)]
