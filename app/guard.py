"""Who may call a route, and how much they may send. Both are settled before the body is read."""

from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Annotated, Any, ClassVar

from fastapi import Depends, HTTPException, Request, Response
from fastapi.routing import APIRoute
from starlette.concurrency import run_in_threadpool
from starlette.types import Message

from taggant import limits
from taggant.errors import Forbidden, Unauthenticated
from taggant.service.core.site import Site
from taggant.service.core.views import Actor, Role

from .sign_in_limit import SignInLimiter

ADMIN: tuple[Role, ...] = ("admin",)
SELLER: tuple[Role, ...] = ("admin", "investigator")
ORDERING: tuple[Role, ...] = ("admin", "shop")
# A shop is a program, and may only order.
PEOPLE: tuple[Role, ...] = ("admin", "investigator", "buyer")
BUYER: tuple[Role, ...] = ("buyer",)


class GuardedRoute(APIRoute):
    """FastAPI's own dependencies run only after a whole upload has been read."""

    # None lets anybody in.
    roles: ClassVar[tuple[Role, ...] | None]
    body_limit: ClassVar[int]

    def identify(self, request: Request) -> Actor:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not token.strip():
            raise Unauthenticated("send a token as 'Authorization: Bearer TOKEN'")
        limiter: SignInLimiter = request.app.state.sign_in_limiter
        return limiter.admit(request, token.strip())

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
