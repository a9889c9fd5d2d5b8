from typing import Annotated

from fastapi import Form, Request, Response

from taggant.errors import Forbidden
from taggant.service.core import access

from ..guard import PEOPLE, Caller, TheSite
from .pages import COOKIE, console_router, go_to, page

public, anyone = console_router(None), console_router(PEOPLE)
ROUTERS = (public, anyone)


@public.get("/sign-in")
def sign_in_page(request: Request) -> Response:
    return page(request, "sign_in")


@public.post("/sign-in")
def sign_in(request: Request, site: TheSite, token: Annotated[str, Form()]) -> Response:
    if request.app.state.sign_in_limiter.admit(request, token.strip()).role not in PEOPLE:
        raise Forbidden("a shop's token is for its program, and cannot sign in here")
    response, is_https = go_to(request, "/"), request.headers.get("origin", "").startswith("https:")
    response.set_cookie(
        COOKIE,
        access.sign_in(site, token.strip()),
        # So the browser keeps it to the folder of this page, wherever a proxy has put the console.
        path=None,
        secure=is_https,
        httponly=True,
        samesite="strict",
    )
    return response


@anyone.post("/sign-out")
def sign_out(request: Request, site: TheSite) -> Response:
    access.sign_out(site, request.cookies[COOKIE])
    response = go_to(request, "/sign-in")
    response.set_cookie(COOKIE, max_age=0, path=None)
    return response


@anyone.get("/")
def home(request: Request, actor: Caller) -> Response:
    return go_to(request, {"admin": "/models", "investigator": "/cases", "buyer": "/my-copies"}[actor.role])
