from typing import Annotated

from fastapi import Form, Request, Response

from taggant.service.core import access

from ..guard import ANY_ROLE, Caller, TheSite
from .pages import COOKIE, PREFIX, console_router, go_to, page

public, anyone = console_router(None), console_router(ANY_ROLE)
ROUTERS = (public, anyone)


@public.get("/sign-in")
def sign_in_page(request: Request) -> Response:
    return page(request, "sign_in")


@public.post("/sign-in")
def sign_in(request: Request, site: TheSite, token: Annotated[str, Form()]) -> Response:
    request.app.state.sign_in_limiter.admit(request, token.strip())
    response, is_https = go_to("/"), request.headers.get("origin", "").startswith("https:")
    response.set_cookie(
        COOKIE,
        access.sign_in(site, token.strip()),
        path=PREFIX,
        secure=is_https,
        httponly=True,
        samesite="strict",
    )
    return response


@anyone.post("/sign-out")
def sign_out(request: Request, site: TheSite) -> Response:
    access.sign_out(site, request.cookies[COOKIE])
    response = go_to("/sign-in")
    response.delete_cookie(COOKIE, PREFIX)
    return response


@anyone.get("/")
def home(actor: Caller) -> Response:
    return go_to({"admin": "/models", "investigator": "/cases", "buyer": "/my-copies"}[actor.role])
