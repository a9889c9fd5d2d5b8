"""The commands that ask whose copy a leaked model came from."""

import zipfile
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from taggant.errors import InvalidInput
from taggant.options import DEFAULT_PROBES

from .cases import Rows, open_desk, show_case
from .common import ModelName
from .output import AsJson, note, once_begun, showing_progress

app = Typer(name="leaks", help="Find whose copy a leaked model came from.")


@app.command("file")
def trace_file(
    model: ModelName,
    file: Annotated[Path, Argument(help="TorchScript, .pt2, ONNX, safetensors or a checkpoint. It is not run.")],
    title: str | None = None,
    rows: Rows = None,
    as_json: AsJson = False,
) -> None:
    """Trace a model file that was found."""
    from taggant.service.investigating.statements import Upload

    with file.open("rb") as opened, showing_progress() as stages:
        traced = open_desk().trace_file(model, Upload(file.name, opened), title, once_begun(stages, "Tracing"))
    show_case(*traced, rows=rows, as_json=as_json)


@app.command()
def probes(
    model: ModelName,
    output: Annotated[Path, Option(help="The folder to write the images into.")],
    count: int = DEFAULT_PROBES,
    uncropped: Annotated[bool, Option(help="For a service that resizes and crops as the model does.")] = False,
    case: Annotated[str | None, Option(help="Write this case's probes again, and open no new one.")] = None,
    title: str | None = None,
    as_json: AsJson = False,
) -> None:
    """Open a case, and write the images to ask a suspect service about."""
    desk = open_desk()
    output.mkdir(mode=0o700, parents=True, exist_ok=True)
    if case is None:
        with showing_progress() as stages:
            case, _ = desk.order_probes(model, count, uncropped, title, once_begun(stages, "Making probes"))
    if (made := desk.case(case, 1, 1, "score")).error:
        raise InvalidInput(made.error)
    with zipfile.ZipFile(desk.probes(case)) as archive:
        archive.extractall(output)
    note(f"Wrote {made.probe_count:,} probes into {output}. They are blends of your samples: show them with care.")
    show_case(case, as_json=as_json)


@app.command()
def answers(
    case_id: str,
    sheet: Annotated[Path, Argument(metavar="CSV", help="With the columns file and label.")],
    rows: Rows = None,
    as_json: AsJson = False,
) -> None:
    """Trace what a suspect service said of a case's probes, with any answers that were given before."""
    from taggant.service.investigating.statements import Upload

    with sheet.open("rb") as opened, showing_progress() as stages:
        traced = open_desk().give_answers(case_id, Upload(sheet.name, opened), once_begun(stages, "Tracing"))
    show_case(*traced, rows=rows, as_json=as_json)
