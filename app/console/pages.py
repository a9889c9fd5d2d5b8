"""Routers for signed-in people, and how their pages are made."""

from http import HTTPStatus
from typing import Any

import jinja2
from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from starlette.datastructures import URL

from taggant import limits
from taggant.errors import Forbidden
from taggant.service.core import access
from taggant.service.core.views import Actor, Role
from taggant.text import shown

from ..guard import GuardedRoute, guard

PREFIX = "/console"
COOKIE = "taggant_session"
ROWS = 50


def _sentence(text: str) -> str:
    # A message may begin with a file's name, which keeps its case.
    is_word = text.partition(" ")[0].isalpha()
    return (text[0].upper() + text[1:] if is_word else text).rstrip(".") + "."


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__), autoescape=True, trim_blocks=True, lstrip_blocks=True
)
_templates.filters |= {
    "figure": shown,
    "count": lambda number: f"{number:,}",
    "when": lambda time: f"{time:%Y-%m-%d %H:%M} UTC" if time else "Never",
    "sentence": _sentence,
}


class ConsoleRoute(GuardedRoute):
    def identify(self, request: Request) -> Actor:
        return access.signed_in(request.app.state.site, request.cookies.get(COOKIE, ""))


async def _refuse_other_sites(request: Request) -> None:
    """SameSite cookies still go to another port or subdomain, so a form must come from this very origin."""
    if request.method in ("GET", "HEAD"):
        return
    # Browsers send the first only over HTTPS or to loopback, and the second with every form.
    site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin", "")
    if not (site == "same-origin" if site else origin.partition("://")[2] == request.headers.get("host")):
        raise Forbidden("this form was not sent from the console")


def console_router(roles: tuple[Role, ...] | None, body_limit: int = limits.OTHER_BODY_BYTES) -> APIRouter:
    route_class = guard(roles, body_limit, ConsoleRoute)
    return APIRouter(
        prefix=PREFIX,
        route_class=route_class,
        include_in_schema=False,
        dependencies=[Depends(_refuse_other_sites)],
    )


def page(request: Request, template: str, status: int = 200, **values: Any) -> Response:
    values |= {
        "actor": getattr(request.state, "actor", None),
        "console": _way_to_console(request),
        "section": request.scope["path"].removeprefix(PREFIX).strip("/").partition("/")[0],
        "asked": request.query_params,
        "url": URL(f"?{request.query_params}"),
    }
    return HTMLResponse(_templates.get_template(f"{template}.html").render(values), status)


def go_to(request: Request, path: str) -> Response:
    return RedirectResponse(_way_to_console(request) + path, 303)


def error_page(request: Request, status: int, detail: str) -> Response:
    if request.scope["path"] == f"{PREFIX}/sign-in":
        return page(request, "sign_in", status, error=detail)
    if status == 401:
        return go_to(request, "/sign-in")
    return page(request, "error", status, title=HTTPStatus(status).phrase, error=detail)


def _way_to_console(request: Request) -> str:
    """Every link is relative, so that the console works under whatever path a proxy gives it."""
    return "../" * (request.scope["raw_path"].count(b"/") - 1) + PREFIX.lstrip("/")
