from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from taggant.errors import CopyRejected
from taggant.files import write_new
from taggant.progress import part_of

from .common import BuyerName, Limit, ModelName, Offset, open_site, operator, show
from .output import AsJson, showing_progress

app = Typer(name="copies", help="List copies, or save one to hand over yourself.")
COLUMNS = ("id", "model_name", "buyer_name", "status", "accuracy", "error")


def issue(
    model: ModelName,
    buyers: Annotated[list[str], Argument(metavar="BUYER...", help="Names or ids.")],
    wait: Annotated[bool, Option(help="Build here whatever no worker has taken.")] = True,
    as_json: AsJson = False,
) -> None:
    """Give each buyer its copy of a model."""
    from taggant.service.running import waiting
    from taggant.service.selling import copies

    site, actor = open_site(), operator()
    ordered = copies.order_copies(site, actor, model, buyers)
    if wait and (unfinished := [copy for copy in ordered if copy.status != "ready"]):
        with showing_progress() as stages:
            progress = stages("Building copies")
            for number, copy in enumerate(unfinished):
                waiting.wait_for_job(site, copy.id, part_of(progress, number, len(unfinished)))
        ordered = [copies.get_copy(site, actor, copy.id) for copy in ordered]
    show(ordered, as_json, COLUMNS)
    if failed := next((copy for copy in ordered if copy.status == "failed"), None):
        raise CopyRejected(f"the copy for {failed.buyer_name} failed: {failed.error}")


@app.command("list")
def list_copies(
    model: str | None = None,
    buyer: str | None = None,
    offset: Offset = 0,
    limit: Limit = 100,
    as_json: AsJson = False,
) -> None:
    """List copies, newest first."""
    from taggant.service.selling import copies

    show(copies.list_copies(open_site(), operator(), offset, limit, model, buyer), as_json, COLUMNS)


@app.command()
def export(model: ModelName, buyer: BuyerName, output: Annotated[Path, Option(help="The file to write.")]) -> None:
    """Save a buyer's copy, with its manifest beside it. This counts as that buyer's download."""
    from taggant.errors import NotFound
    from taggant.service.selling import copies

    site, actor = open_site(), operator()
    found = copies.list_copies(site, actor, model=model, buyer=buyer).items
    if not found:
        raise NotFound(f"{buyer} has no copy of {model}")
    path, _ = copies.file_of(site, actor, found[0].id)
    # Written first: a buyer can be accused only once it has had the file.
    write_new(output, path.read_bytes())
    copies.record_download(site, actor, found[0].id)
    write_new(output.with_suffix(".manifest.json"), copies.manifest_of(site, actor, found[0].id).encode())
