from typing import Literal

from fastapi import Request, Response, UploadFile

from taggant import limits
from taggant.inputs.tables import as_csv
from taggant.service.investigating import cases, pictures
from taggant.service.selling import models

from ..forms import (
    AttemptNumber,
    Evidence,
    Offset,
    attachment,
    bundle_file,
    bytes_of,
    report_page,
    with_tensors,
)
from ..guard import ADMIN, SELLER, Caller, TheSite
from .chart import chart_of
from .pages import ROWS, console_router, go_to, page

admin, seller = console_router(ADMIN), console_router(SELLER, limits.CASE_UPLOAD_BYTES)
ROUTERS = (admin, seller)
RANKING_ROWS = 10
MODELS_OFFERED = 1000


@seller.get("/cases")
def list_cases(request: Request, site: TheSite, offset: Offset = 0) -> Response:
    ready = [model for model in models.list_models(site, 0, MODELS_OFFERED).items if model.status == "ready"]
    return page(request, "cases", cases=cases.list_cases(site, offset, ROWS), models=ready)


@seller.get("/new-case")
def new_case(request: Request, site: TheSite, model: str) -> Response:
    return page(request, "new_case", model=models.get_model(site, model))


@seller.post("/models/{model_id}/preview")
async def preview(site: TheSite, model_id: str, image: UploadFile) -> dict[str, object]:
    return await with_tensors(
        lambda: pictures.preview(site, model_id, bytes_of(image, limits.IMAGE_BYTES), image.filename or "image")
    )


@seller.post("/models/{model_id}/cases")
async def open_case(request: Request, site: TheSite, actor: Caller, model_id: str, form: Evidence) -> Response:
    case_id, _ = await with_tensors(form.submit, site, actor, model_reference=model_id)
    return go_to(request, f"/cases/{case_id}")


@seller.post("/cases/{case_id}/evidence")
async def add_evidence(request: Request, site: TheSite, actor: Caller, case_id: str, form: Evidence) -> Response:
    await with_tensors(form.submit, site, actor, case_id=case_id)
    return go_to(request, f"/cases/{case_id}")


@seller.get("/cases/{case_id}")
def show_case(
    request: Request, site: TheSite, case_id: str, attempt: AttemptNumber = None, offset: Offset = 0
) -> Response:
    case = cases.get_case(site, case_id, attempt, 0, RANKING_ROWS)
    rows = cases.get_case(site, case_id, case.attempt, offset, RANKING_ROWS).ranking if offset else case.ranking
    ranking = {"items": rows, "total": case.candidates, "offset": offset, "limit": RANKING_ROWS}
    return page(
        request,
        "case",
        case=case,
        ranking=ranking,
        chart=chart_of(case),
        model=models.get_model(site, case.model_id),
    )


@seller.get("/cases/{case_id}/exhibits/{number}/{view}.png")
async def picture(
    site: TheSite, case_id: str, number: int, view: Literal["image", "original", "difference"]
) -> Response:
    return Response(await with_tensors(pictures.picture, site, case_id, number, view), media_type="image/png")


@seller.get("/cases/{case_id}/ranking.csv")
def ranking_sheet(site: TheSite, case_id: str, attempt: AttemptNumber = None) -> Response:
    rows = cases.get_case(site, case_id, attempt, limit=None).ranking
    return attachment(as_csv(row.model_dump() for row in rows), f"case-{case_id}.csv", "text/csv")


@seller.get("/cases/{case_id}/report")
async def report(site: TheSite, case_id: str, attempt: AttemptNumber = None, buyer: str | None = None) -> Response:
    return await report_page(site, case_id, attempt, buyer)


@seller.post("/cases/{case_id}/bundle")
async def bundle(
    site: TheSite, actor: Caller, case_id: str, attempt: AttemptNumber = None, buyer: str | None = None
) -> Response:
    return await bundle_file(site, actor, case_id, attempt, buyer)


@admin.post("/cases/{case_id}/arbiter-bundle")
async def arbiter_bundle(
    site: TheSite, actor: Caller, case_id: str, attempt: AttemptNumber = None, buyer: str | None = None
) -> Response:
    return await bundle_file(site, actor, case_id, attempt, buyer, for_arbiter=True)
