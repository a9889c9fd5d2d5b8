"""The uploads and exports that the API and the console share."""

import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any, TypeVar

import anyio
from fastapi import File, Form, Query, Response, UploadFile
from fastapi.responses import FileResponse, HTMLResponse
from pydantic import BaseModel, Field

from taggant import limits
from taggant.errors import TooLarge
from taggant.files import PARTIAL
from taggant.options import DEFAULT_PROBES, ExtraFormat, Marking, Policy, RecipeName, preprocessing_from_text, validated
from taggant.service.core.site import Site
from taggant.service.core.views import Actor
from taggant.service.investigating import exports, leaks
from taggant.service.investigating.evidence import correct, submit
from taggant.service.investigating.statements import Correction, Detail, Statement, Upload, pair_with_images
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
    resize: str | None = None
    interpolation: str | None = None
    format: list[ExtraFormat] = Field(default=[], description="What a buyer gets beside TorchScript.")
    replaces: str | None = Field(default=None, description="The model that this is the next version of.")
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
                preprocessing=preprocessing_from_text(
                    self.size, self.mean, self.std, self.classes, self.resize, self.interpolation
                ),
                formats=self.format,
                replaces=self.replaces,
                marking=validated(Marking, {name: getattr(self, name) or None for name in Marking.model_fields}),
                policy=validated(Policy, {"level": self.level or None}),
            )


# An empty text stands for no file.
MaybeFile = UploadFile | Annotated[str, Field(max_length=0)]


def _upload(given: UploadFile | str | None) -> Upload | None:
    return (
        None
        if given is None or isinstance(given, str) or not given.size
        else Upload(given.filename or "image", given.file)
    )


class EvidenceForm(BaseModel):
    image: list[UploadFile] = Field(default=[], description="An image, or a zip of images with an optional labels.csv.")
    true_label: list[str] = []
    attacked_label: list[str] = []
    original: list[MaybeFile] = []
    found_at: list[str] = Field(default=[], description="The buyer in whose deployment the image was found.")
    box: list[str] = Field(default=[], description="Left, top, right and bottom of the part that the model saw.")
    victim: list[str] = []
    title: str | None = None

    def submit(self, site: Site, actor: Actor, **target: Any) -> tuple[str, int]:
        images = [Upload(each.filename or "image", each.file) for each in self.image]
        said = self.model_dump(include={"true_label", "attacked_label", "found_at", "box"})
        statements = pair_with_images(images, original=list(map(_upload, self.original)), **said) if images else []
        return submit(site, actor, statements, self.victim, title=self.title, **target)


class CorrectionForm(BaseModel):
    exhibit: list[int] = Field(default=[], description="The numbers of the images to correct. Without any, all.")
    withdraw: bool = False
    image: MaybeFile | None = None
    true_label: str | None = None
    attacked_label: str | None = None
    original: MaybeFile | None = None
    found_at: str | None = None
    box: str | None = None
    clear: list[Detail] = Field(default=[], description="What should no longer be said of them.")
    victim: list[str] = []
    withdraw_victim: list[str] = []

    def submit(self, site: Site, actor: Actor, case_id: str) -> tuple[str, int]:
        statement = Statement(
            _upload(self.image), self.true_label, self.attacked_label, _upload(self.original), self.found_at, self.box
        )
        return correct(
            site,
            actor,
            case_id,
            Correction(self.exhibit, statement, self.clear, self.withdraw, self.victim, self.withdraw_victim),
        )


class LeakForm(BaseModel):
    file: UploadFile = Field(description="A model as safetensors or ONNX.")
    title: str | None = None

    def submit(self, site: Site, actor: Actor, model_reference: str) -> tuple[str, int]:
        upload = Upload(self.file.filename or "the model", self.file.file)
        return leaks.trace_file(site, actor, model_reference, upload, self.title)


class ProbesForm(BaseModel):
    count: int = DEFAULT_PROBES
    uncropped: bool = Field(default=False, description="For a service that resizes and crops as the model does.")
    title: str | None = None

    def submit(self, site: Site, actor: Actor, model_reference: str) -> tuple[str, int]:
        return leaks.order_probes(site, actor, model_reference, self.count, self.uncropped, self.title)


class AnswersForm(BaseModel):
    answers: UploadFile = Field(description="A CSV with the columns file and label.")

    def submit(self, site: Site, actor: Actor, case_id: str) -> tuple[str, int]:
        return leaks.give_answers(site, actor, case_id, Upload(self.answers.filename or "the CSV", self.answers.file))


CaseForm = EvidenceForm | CorrectionForm | LeakForm | ProbesForm | AnswersForm
LeakedFile = Annotated[LeakForm, File()]
ProbeOrder = Annotated[ProbesForm, Form()]
Answers = Annotated[AnswersForm, File()]
Evidence = Annotated[EvidenceForm, File()]
Corrections = Annotated[CorrectionForm, File()]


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


def probes_file(site: Site, actor: Actor, case_id: str) -> Response:
    path = leaks.probes_of(site, actor, case_id)
    return FileResponse(path, media_type="application/zip", filename=f"probes-{case_id}.zip")


async def report_page(site: Site, actor: Actor, case_id: str, attempt: int | None, buyer: str | None) -> Response:
    return HTMLResponse(
        await with_tensors(exports.case_report, site, actor, case_id, attempt, buyer), headers=REPORT_HEADERS
    )
