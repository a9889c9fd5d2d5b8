"""The commands that hand in evidence or put it right."""

import io
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_args

from typer import Argument, Option

from taggant import limits
from taggant.errors import InvalidInput

from .cases import Order, Rows, app, open_desk, show_case
from .common import ModelName
from .output import AsJson, once_begun, showing_progress

if TYPE_CHECKING:
    from taggant.service.investigating.statements import Upload

Texts = list[str] | None
BOX = "Left, top, right and bottom of the part that the model saw"


@contextmanager
def _opening(scratch: Path | None) -> Iterator[Callable[[Path], "Upload"]]:
    """A folder is packed as a zip. Only zips stay open, since a shell may give thousands of images."""
    from taggant.inputs.archives import pack_folder
    from taggant.service.investigating.statements import Upload

    def upload(path: Path) -> Upload:
        if path.is_dir():
            packed = opened.enter_context(tempfile.TemporaryFile(dir=scratch))  # noqa: SIM115
            pack_folder(path, packed)
            return Upload(path.resolve().name, packed)
        with path.open("rb") as file:
            start = Upload(path.name, io.BytesIO(file.read(limits.IMAGE_BYTES + 1)))
        return Upload(path.name, opened.enter_context(path.open("rb"))) if start.is_archive else start

    with ExitStack() as opened:
        yield upload


def trace(
    model: ModelName,
    images: Annotated[list[Path], Argument(metavar="IMAGE...", help="Images, or folders or zips of them.")],
    true_label: Annotated[Texts, Option(help="A class name or index: once, or once for each image.")] = None,
    attacked_label: Annotated[Texts, Option(help="What the fooled model said, likewise.")] = None,
    found_at: Annotated[Texts, Option(help="The buyer in whose deployment it was found, likewise.")] = None,
    box: Annotated[Texts, Option(help=f"{BOX}, likewise.")] = None,
    original: Annotated[list[Path] | None, Option(help="The image before the attack, once for each.")] = None,
    victim: Annotated[Texts, Option(help="A buyer who was fooled, and is set aside.")] = None,
    case: Annotated[str | None, Option(help="Add the images to this case.")] = None,
    title: str | None = None,
    order: Order = "score",
    rows: Rows = None,
    as_json: AsJson = False,
) -> None:
    """Find the copy that suspect images were made on."""
    from taggant.service.investigating.statements import pair_with_images

    said = {"true_label": true_label, "attacked_label": attacked_label, "found_at": found_at, "box": box}
    with _opening((desk := open_desk()).scratch) as upload, showing_progress() as stages:
        columns: dict[str, Any] = {name: values or [] for name, values in said.items()}
        statements = pair_with_images(list(map(upload, images)), original=list(map(upload, original or [])), **columns)
        case_id, attempt = desk.submit(model, case, title, statements, victim or [], once_begun(stages, "Tracing"))
    show_case(case_id, attempt, order, rows, as_json)


@app.command()
def correct(
    case_id: str,
    exhibit: Annotated[list[int] | None, Option(help="An image's number.", show_default="all")] = None,
    withdraw: Annotated[bool, Option("--withdraw", help="Take those images out of the case.")] = False,
    image: Annotated[Path | None, Option(help="The right file.")] = None,
    true_label: str | None = None,
    attacked_label: str | None = None,
    original: Path | None = None,
    found_at: str | None = None,
    box: Annotated[str | None, Option(help=f"{BOX}.")] = None,
    clear: Annotated[Texts, Option(help="true-label, attacked-label, original, found-at or box.")] = None,
    victim: Texts = None,
    withdraw_victim: Texts = None,
    as_json: AsJson = False,
) -> None:
    """Put right or withdraw what was said, and trace the case again. Earlier results are kept."""
    from taggant.service.investigating.statements import Correction, Detail, Statement

    cleared: Any = [name.replace("-", "_") for name in clear or ()]
    if unknown := set(cleared) - set(get_args(Detail)):
        raise InvalidInput(f"{min(unknown)!r} is not something that can be cleared")
    with _opening((desk := open_desk()).scratch) as upload, showing_progress() as stages:
        statement = Statement(
            upload(image) if image else None,
            true_label,
            attacked_label,
            upload(original) if original else None,
            found_at,
            box,
        )
        correction = Correction(exhibit or (), statement, cleared, withdraw, victim or (), withdraw_victim or ())
        case_id, attempt = desk.correct(case_id, correction, once_begun(stages, "Tracing"))
    show_case(case_id, attempt, as_json=as_json)
