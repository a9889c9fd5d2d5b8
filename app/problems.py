"""Every refusal as an RFC 9457 problem document, or in the console as a page."""

from collections.abc import Mapping
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from taggant.errors import TaggantError
from taggant.options import fault_in
from taggant.text import printable

from .console.pages import PREFIX, error_page

MEDIA_TYPE = "application/problem+json"
HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "60"}}


class Problem(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    detail: str


def problem(request: Request, status: int, detail: str, headers: Mapping[str, str] | None = None) -> Response:
    detail = printable(detail)
    if request.scope["path"].startswith(PREFIX):
        return error_page(request, status, detail)
    body = Problem(title=HTTPStatus(status).phrase, status=status, detail=detail)
    return JSONResponse(body.model_dump(), status, headers or HEADERS.get(status), MEDIA_TYPE)


def answer_with_problems(app: FastAPI) -> None:
    @app.exception_handler(TaggantError)
    def refused(request: Request, error: TaggantError) -> Response:
        return problem(request, error.status, str(error))

    @app.exception_handler(HTTPException)
    def by_framework(request: Request, error: HTTPException) -> Response:
        return problem(request, error.status_code, error.detail, error.headers)

    @app.exception_handler(RequestValidationError)
    def malformed(request: Request, error: RequestValidationError) -> Response:
        causes = dict.fromkeys(fault_in(each, field=1) for each in error.errors()[:5])
        return problem(request, 422, "; ".join(causes))

    @app.exception_handler(OSError)
    def storage_failed(request: Request, error: OSError) -> Response:
        return problem(request, 503, f"the server's storage failed: {error.strerror}")

    @app.exception_handler(Exception)
    def crashed(request: Request, error: Exception) -> Response:
        return problem(request, 500, "the server failed; its log has the cause")
