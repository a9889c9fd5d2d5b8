from typing import Annotated, Any, Literal

from fastapi import Form, Path, Query, Request, Response, UploadFile

from taggant import limits
from taggant.offers import OFFERS
from taggant.options import DEFAULT_PROBES
from taggant.service.investigating import cases, exports, pictures
from taggant.service.investigating.views import Verdict
from taggant.service.selling import buyers, models
from taggant.store.tables import new_id

from ..forms import (
    Answers,
    AttemptNumber,
    Corrections,
    Evidence,
    LeakedFile,
    Offset,
    ProbeOrder,
    attachment,
    bundle_file,
    bytes_of,
    probes_file,
    report_page,
    with_tensors,
)
from ..guard import ADMIN, SELLER, Caller, TheSite
from .chart import chart_of
from .pages import ROWS, console_router, go_to, page

admin, seller = console_router(ADMIN), console_router(SELLER)
uploading = console_router(SELLER, limits.CASE_UPLOAD_BYTES)
ROUTERS = (admin, seller, uploading)
ExhibitNumber = Annotated[int, Path(ge=1, le=10**9)]
PICTURES = 24
RANKING_ROWS = 10
MODELS_OFFERED = 1000


@seller.get("/cases")
def list_cases(
    request: Request,
    site: TheSite,
    offset: Offset = 0,
    search: str = "",
    model: str = "",
    verdict: Verdict | Literal[""] = "",
    state: Literal["open", "closed", ""] = "",
) -> Response:
    ready = [
        model for model in models.list_models(site, 0, MODELS_OFFERED, state="all").items if model.status == "ready"
    ]
    closed = state == "closed" if state else None
    found = cases.list_cases(site, offset, ROWS, search, model or None, verdict or None, closed)
    return page(request, "cases", cases=found, models=ready)


@seller.get("/new-case")
def new_case(request: Request, site: TheSite, model: str) -> Response:
    chosen = models.get_model(site, model)
    leaks: dict[str, Any] = {"traces_leaks": not OFFERS[chosen.recipe].lacks_leaks, "default_probes": DEFAULT_PROBES}
    return page(request, "new_case", model=chosen, new_case_id=new_id(), **leaks)


@uploading.post("/models/{model_id}/preview")
async def preview(site: TheSite, model_id: str, image: UploadFile) -> dict[str, object]:
    return await with_tensors(
        lambda: pictures.preview(site, model_id, bytes_of(image, limits.IMAGE_BYTES), image.filename or "image")
    )


@uploading.post("/models/{model_id}/cases")
async def open_case(
    request: Request,
    site: TheSite,
    actor: Caller,
    model_id: str,
    form: Evidence,
    new_case_id: Annotated[str | None, Query(pattern="^[0-9a-f]{24}$")] = None,
) -> Response:
    case_id, _ = await with_tensors(form.submit, site, actor, model_reference=model_id, new_case_id=new_case_id)
    return go_to(request, f"/cases/{case_id}")


@uploading.post("/cases/{case_id}/evidence")
async def add_evidence(request: Request, site: TheSite, actor: Caller, case_id: str, form: Evidence) -> Response:
    await with_tensors(form.submit, site, actor, case_id=case_id)
    return go_to(request, f"/cases/{case_id}")


@uploading.post("/cases/{case_id}/corrections")
async def correct_evidence(request: Request, site: TheSite, actor: Caller, case_id: str, form: Corrections) -> Response:
    await with_tensors(form.submit, site, actor, case_id)
    return go_to(request, f"/cases/{case_id}")


@uploading.post("/models/{model_id}/leaks")
async def trace_file(request: Request, site: TheSite, actor: Caller, model_id: str, form: LeakedFile) -> Response:
    case_id, _ = await with_tensors(form.submit, site, actor, model_id)
    return go_to(request, f"/cases/{case_id}")


@seller.post("/models/{model_id}/probes")
async def order_probes(request: Request, site: TheSite, actor: Caller, model_id: str, form: ProbeOrder) -> Response:
    case_id, _ = await with_tensors(form.submit, site, actor, model_id)
    return go_to(request, f"/cases/{case_id}")


@seller.get("/cases/{case_id}/probes")
def probes(site: TheSite, actor: Caller, case_id: str) -> Response:
    return probes_file(site, actor, case_id)


@uploading.post("/cases/{case_id}/answers")
async def give_answers(request: Request, site: TheSite, actor: Caller, case_id: str, form: Answers) -> Response:
    await with_tensors(form.submit, site, actor, case_id)
    return go_to(request, f"/cases/{case_id}")


@seller.post("/cases/{case_id}")
def update_case(
    request: Request,
    site: TheSite,
    actor: Caller,
    case_id: str,
    title: Annotated[str | None, Form()] = None,
    closed: Annotated[bool | None, Form()] = None,
    note: Annotated[str | None, Form()] = None,
) -> Response:
    if note is not None:
        cases.add_note(site, actor, case_id, note)
    cases.update_case(site, actor, case_id, title, closed)
    return go_to(request, f"/cases/{case_id}")


@seller.get("/cases/{case_id}")
def show_case(
    request: Request,
    site: TheSite,
    actor: Caller,
    case_id: str,
    attempt: AttemptNumber = None,
    offset: Offset = 0,
    against: str | None = None,
    images: Offset = 0,
) -> Response:
    """`against` is a named buyer whose images are shown, or empty for all. A log opens on the first one's."""
    case = cases.get_case(site, actor, case_id, attempt, 0, RANKING_ROWS)
    rows = cases.get_case(site, actor, case_id, case.attempt, offset, RANKING_ROWS).ranking if offset else case.ranking
    if against is None and case.exhibit_count > PICTURES:
        against = next(iter(case.named), None)
    exhibits = cases.list_exhibits(site, case_id, case.attempt, against or None, images, PICTURES)
    mentioned = {*case.named, *case.victims, *(each.found_at for each in exhibits.items if each.found_at)}
    return page(
        request,
        "case",
        case=case,
        ranking={"items": rows, "total": case.candidates, "offset": offset, "limit": RANKING_ROWS},
        exhibits=exhibits,
        against=against,
        names=buyers.names_of(site, mentioned),
        chart=chart_of(case),
        model=models.get_model(site, case.model_id),
    )


@seller.get("/cases/{case_id}/exhibits/{number}")
def show_exhibit(request: Request, site: TheSite, actor: Caller, case_id: str, number: ExhibitNumber) -> Response:
    case, exhibit = cases.get_case(site, actor, case_id, limit=1), cases.get_exhibit(site, case_id, number)
    found_at = buyers.get_buyer(site, exhibit.found_at).name if exhibit.found_at else ""
    model = models.get_model(site, case.model_id)
    return page(request, "exhibit", case=case, exhibit=exhibit, found_at=found_at, model=model)


@seller.get("/cases/{case_id}/exhibits/{number}/{view}.png")
async def picture(
    site: TheSite,
    case_id: str,
    number: ExhibitNumber,
    view: Literal["image", "original", "difference"],
    attempt: AttemptNumber = None,
) -> Response:
    (png,) = await with_tensors(pictures.pictures, site, case_id, attempt, [number], view)
    return Response(png, media_type="image/png")


@seller.get("/cases/{case_id}/ranking.csv")
def ranking_sheet(site: TheSite, actor: Caller, case_id: str, attempt: AttemptNumber = None) -> Response:
    return attachment(exports.ranking_sheet(site, actor, case_id, attempt), f"case-{case_id}.csv", "text/csv")


@seller.get("/cases/{case_id}/report")
async def report(
    site: TheSite, actor: Caller, case_id: str, attempt: AttemptNumber = None, buyer: str | None = None
) -> Response:
    return await report_page(site, actor, case_id, attempt, buyer)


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
