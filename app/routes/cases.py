from typing import Annotated, Any

from fastapi import Body, Query, Response
from fastapi.responses import HTMLResponse

from taggant import limits
from taggant.service.core.lookup import PAGE
from taggant.service.core.site import Site
from taggant.service.core.views import Actor, Page
from taggant.service.investigating import cases
from taggant.service.investigating.views import CaseSummary, CaseView, ExhibitView, Order, Verdict

from ..forms import (
    Answers,
    AttemptNumber,
    CaseForm,
    Corrections,
    Evidence,
    LeakedFile,
    Limit,
    Offset,
    ProbeOrder,
    bundle_file,
    probes_file,
    report_page,
    with_tensors,
)
from ..guard import ADMIN, SELLER, Caller, TheSite
from ..waiting import Wait, once_ended
from .routing import api_router, file_of_type

admin, seller = api_router("cases", ADMIN), api_router("cases", SELLER)
uploading = api_router("cases", SELLER, limits.CASE_UPLOAD_BYTES)
ROUTERS = (admin, seller, uploading)
LATER: dict[int | str, dict[str, Any]] = {202: {"model": CaseView, "description": "A worker will finish the trace"}}


def _traced(
    site: Site,
    actor: Actor,
    form: CaseForm,
    response: Response,
    page: dict[str, Any],
    **target: Any,
) -> CaseView:
    case = cases.get_case(site, actor, *form.submit(site, actor, **target), **page)
    response.status_code = 202 if case.status in ("queued", "building") else 201
    return case


@uploading.post("/models/{model_id:path}/traces", status_code=201, responses=LATER)
async def open_case(
    site: TheSite,
    actor: Caller,
    model_id: str,
    form: Evidence,
    response: Response,
    limit: Limit = PAGE,
    order: Order = "score",
) -> CaseView:
    page = {"limit": limit, "order": order}
    return await with_tensors(_traced, site, actor, form, response, page, model_reference=model_id)


@uploading.post("/traces/{case_id}/evidence", status_code=201, responses=LATER)
async def add_evidence(
    site: TheSite,
    actor: Caller,
    case_id: str,
    form: Evidence,
    response: Response,
    limit: Limit = PAGE,
    order: Order = "score",
    model_id: Annotated[str | None, Query(description="Refuse unless the case is about this model.")] = None,
) -> CaseView:
    """Trace the case again with more images, or a victim. Earlier results are kept."""
    page = {"limit": limit, "order": order}
    return await with_tensors(_traced, site, actor, form, response, page, case_id=case_id, model_reference=model_id)


@uploading.post("/traces/{case_id}/corrections", status_code=201, responses=LATER)
async def correct_evidence(
    site: TheSite,
    actor: Caller,
    case_id: str,
    form: Corrections,
    response: Response,
    limit: Limit = PAGE,
    order: Order = "score",
) -> CaseView:
    """Put right or withdraw what was said, and trace the case again. Earlier results are kept."""
    return await with_tensors(_traced, site, actor, form, response, {"limit": limit, "order": order}, case_id=case_id)


@uploading.post("/models/{model_id:path}/leaks", status_code=201, responses=LATER)
async def trace_leaked_file(
    site: TheSite, actor: Caller, model_id: str, form: LeakedFile, response: Response, limit: Limit = PAGE
) -> CaseView:
    """Open a case on a model file that was found."""
    return await with_tensors(_traced, site, actor, form, response, {"limit": limit}, model_reference=model_id)


@seller.post("/models/{model_id:path}/probes", status_code=201, responses=LATER)
async def order_probes(site: TheSite, actor: Caller, model_id: str, form: ProbeOrder, response: Response) -> CaseView:
    """Open a case on a suspect service. Its probes can be fetched once its status is `ready`."""
    return await with_tensors(_traced, site, actor, form, response, {}, model_reference=model_id)


@seller.get("/traces/{case_id}/probes", response_class=Response, responses=file_of_type("application/zip"))
def probes(site: TheSite, actor: Caller, case_id: str) -> Response:
    return probes_file(site, actor, case_id)


@uploading.post("/traces/{case_id}/answers", status_code=201, responses=LATER)
async def give_answers(
    site: TheSite, actor: Caller, case_id: str, form: Answers, response: Response, limit: Limit = PAGE
) -> CaseView:
    """Trace what the suspect service said of the probes, with any answers that were given before."""
    return await with_tensors(_traced, site, actor, form, response, {"limit": limit}, case_id=case_id)


@seller.get("/traces")
def list_cases(
    site: TheSite,
    offset: Offset = 0,
    limit: Limit = PAGE,
    search: str = "",
    model_id: str | None = None,
    verdict: Verdict | None = None,
    closed: bool | None = None,
) -> Page[CaseSummary]:
    return cases.list_cases(site, offset, limit, search, model_id, verdict, closed)


@seller.get("/traces/{case_id}")
async def get_case(
    site: TheSite,
    actor: Caller,
    case_id: str,
    attempt: AttemptNumber = None,
    offset: Offset = 0,
    limit: Limit = PAGE,
    order: Order = "score",
    wait: Wait = 0,
) -> CaseView:
    return await once_ended(lambda: cases.get_case(site, actor, case_id, attempt, offset, limit, order), wait)


@seller.patch("/traces/{case_id}")
def update_case(
    site: TheSite,
    actor: Caller,
    case_id: str,
    title: Annotated[str | None, Body()] = None,
    closed: Annotated[bool | None, Body()] = None,
) -> CaseView:
    cases.update_case(site, actor, case_id, title, closed)
    return cases.get_case(site, actor, case_id)


@seller.post("/traces/{case_id}/notes", status_code=201)
def add_note(site: TheSite, actor: Caller, case_id: str, text: Annotated[str, Body(embed=True)]) -> CaseView:
    cases.add_note(site, actor, case_id, text)
    return cases.get_case(site, actor, case_id)


@seller.get("/traces/{case_id}/exhibits")
def list_exhibits(
    site: TheSite,
    case_id: str,
    attempt: AttemptNumber = None,
    buyer_id: str | None = None,
    offset: Offset = 0,
    limit: Limit = PAGE,
) -> Page[ExhibitView]:
    """With `buyer_id`, only those that carry the evidence against that buyer."""
    return cases.list_exhibits(site, case_id, attempt, buyer_id, offset, limit)


@seller.get("/traces/{case_id}/report", response_class=HTMLResponse)
async def report(
    site: TheSite, actor: Caller, case_id: str, attempt: AttemptNumber = None, buyer_id: str | None = None
) -> Response:
    return await report_page(site, actor, case_id, attempt, buyer_id)


@seller.post("/traces/{case_id}/bundle", response_class=Response, responses=file_of_type("application/zip"))
async def bundle(
    site: TheSite, actor: Caller, case_id: str, attempt: AttemptNumber = None, buyer_id: str | None = None
) -> Response:
    """Safe to hand to the accused."""
    return await bundle_file(site, actor, case_id, attempt, buyer_id)


@admin.post("/traces/{case_id}/arbiter-bundle", response_class=Response, responses=file_of_type("application/zip"))
async def arbiter_bundle(
    site: TheSite, actor: Caller, case_id: str, attempt: AttemptNumber = None, buyer_id: str | None = None
) -> Response:
    """Holds the unmarked classifier and the named buyer's secret."""
    return await bundle_file(site, actor, case_id, attempt, buyer_id, for_arbiter=True)
