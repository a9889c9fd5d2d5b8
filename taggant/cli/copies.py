from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from taggant.errors import CopyRejected
from taggant.files import refuse_existing, write_whole, writing_whole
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
    from taggant.service.selling import copies, downloads

    site, actor = open_site(), operator()
    found = copies.list_copies(site, actor, model=model, buyer=buyer).items
    if not found:
        raise NotFound(f"{buyer} has no copy of {model}")
    copy_id, manifest = found[0].id, output.with_suffix(".manifest.json")
    file = downloads.file_of(site, actor, copy_id)
    refuse_existing(output, manifest)
    # Recorded once it is written and before it appears, so that neither a full disk nor a crash misleads a trace.
    with writing_whole(output) as written:
        written.write(file.path.read_bytes())
        written.flush()
        downloads.record_sending(site, actor, copy_id, 0, file.size)
    write_whole(manifest, copies.manifest_of(site, actor, copy_id).encode())
