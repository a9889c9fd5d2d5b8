"""The uploads and exports that the API and the console share."""

import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any, TypeVar

import anyio
from fastapi import File, Query, Response, UploadFile
from fastapi.responses import HTMLResponse
from pydantic import BaseModel, Field

from taggant import limits
from taggant.errors import TooLarge
from taggant.files import PARTIAL
from taggant.options import Marking, Policy, RecipeName, preprocessing_from_text, validated
from taggant.service.core.site import Site
from taggant.service.core.views import Actor
from taggant.service.investigating import exports
from taggant.service.investigating.evidence import Upload, pair_with_labels, submit
from taggant.service.selling.registration import add_model
from taggant.service.selling.views import ModelView

Offset = Annotated[int, Query(ge=0, le=10**9)]
Limit = Annotated[int, Query(ge=1, le=100_000)]
AttemptNumber = Annotated[int | None, Query(ge=1, description="Which attempt at the case, if not the latest.")]
Result = TypeVar("Result")

# The report has its own style sheet inside, and no script.
REPORT_HEADERS = {
    "content-security-policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'"
}
_TENSOR_WORK = anyio.CapacityLimiter(2)


async def with_tensors(function: Callable[..., Result], *args: Any, **options: Any) -> Result:
    """Heavy work waits in a line of its own, which bounds memory and leaves threads for downloads."""
    return await anyio.to_thread.run_sync(partial(function, *args, **options), limiter=_TENSOR_WORK)


class ModelForm(BaseModel):
    name: str
    samples: UploadFile
    architecture: str | None = None
    weights: UploadFile | None = None
    size: str | None = None
    mean: str | None = None
    std: str | None = None
    classes: str | None = None
    recipe: RecipeName | None = None
    alpha: str | None = None
    accuracy_budget: str | None = None
    level: str | None = None

    def register(self, site: Site, actor: Actor) -> ModelView:
        with tempfile.NamedTemporaryFile(dir=site.settings.scratch, prefix=PARTIAL) as samples:
            shutil.copyfileobj(self.samples.file, samples)
            samples.flush()
            return add_model(
                site,
                actor,
                self.name,
                samples=Path(samples.name),
                file=self.weights.file.read() if self.weights else None,
                architecture=self.architecture or None,
                preprocessing=preprocessing_from_text(self.size, self.mean, self.std, self.classes),
                marking=validated(Marking, {name: getattr(self, name) or None for name in Marking.model_fields}),
                policy=validated(Policy, {"level": self.level or None}),
            )


class EvidenceForm(BaseModel):
    image: list[UploadFile] = []
    true_label: list[str] = []
    attacked_label: list[str] = []
    # An empty text stands for an image without an original.
    original: list[UploadFile | Annotated[str, Field(max_length=0)]] = []
    victim: list[str] = []
    title: str | None = None

    def submit(self, site: Site, actor: Actor, **target: Any) -> tuple[str, int]:
        def read(upload: Any) -> Upload:
            return (
                Upload("", b"")
                if isinstance(upload, str)
                else Upload(upload.filename or "image", bytes_of(upload, limits.IMAGE_BYTES))
            )

        images, originals = (
            list(map(read, self.image)),
            list(map(read, self.original)),
        )
        has_originals = any(each.data for each in originals)
        submitted = (
            pair_with_labels(images, self.true_label, self.attacked_label, originals if has_originals else [])
            if images
            else []
        )
        return submit(site, actor, submitted, self.victim, title=self.title, **target)


Evidence = Annotated[EvidenceForm, File()]


def bytes_of(upload: UploadFile, limit: int) -> bytes:
    if (upload.size or 0) > limit:
        raise TooLarge(f"{upload.filename} is larger than {limit // limits.MIB} MiB")
    return upload.file.read()


def attachment(data: bytes | str, name: str, media_type: str) -> Response:
    """Names are made of ids, never of users' text."""
    return Response(data, media_type=media_type, headers={"content-disposition": f'attachment; filename="{name}"'})


async def bundle_file(
    site: Site, actor: Actor, case_id: str, attempt: int | None, buyer: str | None, for_arbiter: bool = False
) -> Response:
    bundle = await with_tensors(exports.case_bundle, site, actor, case_id, attempt, buyer, for_arbiter)
    return attachment(bundle, f"case-{case_id}{'-arbiter' if for_arbiter else ''}.zip", "application/zip")


async def report_page(site: Site, case_id: str, attempt: int | None, buyer: str | None) -> Response:
    return HTMLResponse(await with_tensors(exports.case_report, site, case_id, attempt, buyer), headers=REPORT_HEADERS)
