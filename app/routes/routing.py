from typing import Any

from fastapi import APIRouter, Depends
from fastapi.security import HTTPBearer

from taggant import limits
from taggant.service.core.views import Role

from ..guard import guard

# This only puts the scheme in the OpenAPI document. The guard has checked the token by then.
_BEARER = Depends(HTTPBearer(auto_error=False))


def api_router(tag: str, roles: tuple[Role, ...], body_limit: int = limits.OTHER_BODY_BYTES) -> APIRouter:
    return APIRouter(prefix="/v1", tags=[tag], route_class=guard(roles, body_limit), dependencies=[_BEARER])


def file_of_type(media_type: str, *statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: {"description": "The file", "content": {media_type: {}}} for status in statuses or (200,)}
