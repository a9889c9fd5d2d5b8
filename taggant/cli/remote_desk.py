"""An investigator's commands through a server, which does all the work and every check."""

import io
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import quote

import httpx

from taggant.errors import InvalidInput, NotFound, TaggantError, Unavailable, summary
from taggant.progress import Progress
from taggant.service.core.views import Page
from taggant.service.investigating.statements import Correction, Statement, Upload
from taggant.service.investigating.views import CaseSummary, CaseView, ExhibitView, Order, Verdict

TOKEN = "TAGGANT_TOKEN"
TIMEOUT = httpx.Timeout(600, connect=10)
# Seconds that the server holds each answer back, between two reports of progress.
WAIT = 2
SAID = ("true_label", "attacked_label", "found_at", "box")


class RemoteDesk:
    # The system's own.
    scratch = None

    def __init__(self, address: str) -> None:
        token = os.environ.get(TOKEN, "").strip()
        if not address.startswith(("http://", "https://")):
            raise InvalidInput(f"the server's address {address!r} must begin with https:// or http://")
        if not token or not (token.isascii() and token.isprintable()):
            raise InvalidInput(f"set {TOKEN} to your token")
        # Loading the certificate authorities is slow, and plain HTTP has no use for them. No redirect is followed.
        self._address, self._http = address.rstrip("/"), httpx.Client(timeout=TIMEOUT, verify=address[:5] == "https")
        self._http.headers["Authorization"] = f"Bearer {token}"

    def submit(
        self,
        model: str,
        case_id: str | None,
        title: str | None,
        statements: Sequence[Statement],
        victims: Sequence[str],
        progress: Progress,
    ) -> tuple[str, int]:
        said = {name: [getattr(each, name) or "" for each in statements] for name in SAID}
        # One stands for all, which keeps many images under the server's limit on fields.
        data = {name: values[:1] if len(set(values)) == 1 else values for name, values in said.items()}
        files = [("image", _part(each.image)) for each in statements]
        files += [("original", _part(each.original)) for each in statements] * any(each.original for each in statements)
        path = f"{_path('model', model)}/traces" if case_id is None else f"{_path('case', case_id)}/evidence"
        form = {"data": _given(data | {"victim": list(victims), "title": title}), "files": files}
        return self._once_traced(self._call("POST", path, {"model_id": model, "limit": 1}, **form), progress)

    def correct(self, case_id: str, correction: Correction, progress: Progress) -> tuple[str, int]:
        statement = correction.statement
        data = {name: getattr(statement, name) for name in SAID} | {
            "exhibit": list(correction.numbers),
            "withdraw": correction.is_withdrawal,
            "clear": list(correction.cleared),
            "victim": list(correction.victims),
            "withdraw_victim": list(correction.withdrawn_victims),
        }
        files = {"image": _part(statement.image), "original": _part(statement.original)}
        path = f"{_path('case', case_id)}/corrections"
        return self._once_traced(self._call("POST", path, {"limit": 1}, data=_given(data), files=files), progress)

    def trace_file(self, model: str, file: Upload, title: str | None, progress: Progress) -> tuple[str, int]:
        form = {"data": _given({"title": title}), "files": {"file": _part(file)}}
        return self._once_traced(self._call("POST", f"{_path('model', model)}/leaks", {"limit": 1}, **form), progress)

    def order_probes(
        self, model: str, count: int, is_uncropped: bool, title: str | None, progress: Progress
    ) -> tuple[str, int]:
        data = _given({"count": count, "uncropped": is_uncropped, "title": title})
        return self._once_traced(self._call("POST", f"{_path('model', model)}/probes", {}, data=data), progress)

    def probes(self, case_id: str) -> io.BytesIO:
        return io.BytesIO(self._call("GET", f"{_path('case', case_id)}/probes", {}))

    def give_answers(self, case_id: str, sheet: Upload, progress: Progress) -> tuple[str, int]:
        path = f"{_path('case', case_id)}/answers"
        return self._once_traced(self._call("POST", path, {"limit": 1}, files={"answers": _part(sheet)}), progress)

    def case(self, case_id: str, attempt: int | None, limit: int, order: Order, wait: float = 0) -> CaseView:
        asked = {"attempt": attempt, "limit": limit, "order": order, "wait": wait}
        return CaseView.model_validate_json(self._call("GET", _path("case", case_id), asked))

    def cases(
        self, offset: int, limit: int, search: str, model: str | None, verdict: Verdict | None, closed: bool | None
    ) -> Page[CaseSummary]:
        asked = {"offset": offset, "limit": limit, "search": search, "model_id": model, "verdict": verdict}
        return Page[CaseSummary].model_validate_json(self._call("GET", "/traces", asked | {"closed": closed}))

    def exhibits(
        self, case_id: str, attempt: int | None, buyer: str | None, offset: int, limit: int
    ) -> Page[ExhibitView]:
        asked = {"attempt": attempt, "buyer_id": buyer, "offset": offset, "limit": limit}
        return Page[ExhibitView].model_validate_json(self._call("GET", f"{_path('case', case_id)}/exhibits", asked))

    def add_note(self, case_id: str, text: str) -> None:
        self._call("POST", f"{_path('case', case_id)}/notes", {}, json={"text": text})

    def update(self, case_id: str, title: str | None, closed: bool | None) -> None:
        self._call("PATCH", _path("case", case_id), {}, json={"title": title, "closed": closed})

    def report(self, case_id: str, attempt: int | None, buyer: str | None) -> bytes:
        return self._call("GET", f"{_path('case', case_id)}/report", {"attempt": attempt, "buyer_id": buyer})

    def bundle(self, case_id: str, attempt: int | None, buyer: str | None, for_arbiter: bool) -> bytes:
        path = f"{_path('case', case_id)}/{'arbiter-' * for_arbiter}bundle"
        return self._call("POST", path, {"attempt": attempt, "buyer_id": buyer})

    def _once_traced(self, answer: bytes, progress: Progress) -> tuple[str, int]:
        case = CaseView.model_validate_json(answer)
        while case.status in ("queued", "building"):
            progress(case.progress)
            case = self.case(case.id, case.attempt, 1, "score", WAIT)
        return case.id, case.attempt

    def _call(self, method: str, path: str, asked: Mapping[str, Any], **body: Any) -> bytes:
        try:
            response = self._http.request(method, f"{self._address}/v1{path}", params=_given(asked), **body)
        except (httpx.TransportError, httpx.InvalidURL) as error:
            raise Unavailable(f"{self._address} could not be reached: {summary(error)}") from None
        if not response.is_success:
            with suppress(ValueError, KeyError, TypeError):
                raise TaggantError(response.json()["detail"])
            raise Unavailable(f"{self._address} answered {response.status_code} {response.reason_phrase}")
        return response.content


def _path(kind: str, reference: str) -> str:
    if not reference.strip():
        raise NotFound(f"the {kind}'s name or id is empty")
    return f"/{'traces' if kind == 'case' else 'models'}/{quote(reference, safe='', errors='replace')}"


def _given(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _part(upload: Upload | None) -> tuple[str | None, Any]:
    """An empty text stands for no file."""
    return (upload.name.encode(errors="replace").decode(), upload.file) if upload else (None, b"")
