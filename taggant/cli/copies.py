from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option, Typer

from taggant.errors import CopyRejected, InvalidInput, NotFound
from taggant.files import refuse_existing, write_whole, writing_whole
from taggant.options import TORCHSCRIPT, WEIGHTS_ALONE, CopyFormat
from taggant.progress import part_of

from .common import BuyerName, Limit, ModelName, Offset, open_site, operator, show
from .output import AsJson, note, showing_progress

if TYPE_CHECKING:
    from taggant.service.core.site import Site
    from taggant.service.selling.views import CopyView

app = Typer(name="copies", help="List or reissue copies, or save one to hand over yourself.")
COLUMNS = ("id", "model_name", "buyer_name", "issue", "status", "costs", "error")
Wait = Annotated[bool, Option(help="Build here whatever no worker has taken.")]


def issue(
    model: ModelName,
    buyers: Annotated[list[str] | None, Argument(metavar="BUYER...", help="Names or ids.")] = None,
    to_holders: Annotated[bool, Option("--to-holders", help="To everybody who holds the last version.")] = False,
    wait: Wait = True,
    as_json: AsJson = False,
) -> None:
    """Give each buyer its copy of a model."""
    if bool(buyers) == to_holders:
        raise InvalidInput("give either BUYER... or --to-holders")
    from taggant.service.selling import copies

    site, actor = open_site(), operator()
    ordered = (
        copies.order_copies(site, actor, model, buyers) if buyers else copies.order_for_holders(site, actor, model)
    )
    _deliver(site, ordered, wait, as_json)


@app.command()
def reissue(model: ModelName, buyer: BuyerName, wait: Wait = True, as_json: AsJson = False) -> None:
    """Replace a stolen copy with one of another secret. Both stay in traces."""
    from taggant.service.selling import copies

    site = open_site()
    ordered = copies.reissue(site, operator(), _copy_in_use(site, model, buyer).id)
    note(f"note: {' '.join(ordered.notices)}")
    _deliver(site, [ordered], wait, as_json)


def _deliver(site: "Site", ordered: list["CopyView"], wait: bool, as_json: bool) -> None:
    from taggant.service.running import waiting
    from taggant.service.selling import copies

    if wait and (unfinished := [copy for copy in ordered if copy.status != "ready"]):
        with showing_progress() as stages:
            progress = stages("Building copies")
            for number, copy in enumerate(unfinished):
                waiting.wait_for_job(site, copy.id, part_of(progress, number, len(unfinished)))
        ordered = [copies.get_copy(site, operator(), copy.id) for copy in ordered]
    show(ordered, as_json, COLUMNS)
    if failed := next((copy for copy in ordered if copy.status == "failed"), None):
        raise CopyRejected(f"the copy for {failed.buyer_name} failed: {failed.error}")


def _copy_in_use(site: "Site", model: str, buyer: str) -> "CopyView":
    from taggant.service.selling import copies

    if not (found := copies.list_copies(site, operator(), model=model, buyer=buyer).items):
        raise NotFound(f"{buyer} has no copy of {model}")
    return max(found, key=lambda copy: copy.issue)


@app.command("list")
def list_copies(
    model: str | None = None,
    buyer: str | None = None,
    status: Literal["queued", "building", "ready", "failed"] | None = None,
    offset: Offset = 0,
    limit: Limit = 100,
    as_json: AsJson = False,
) -> None:
    """List copies, newest first."""
    from taggant.service.selling import copies

    show(copies.list_copies(open_site(), operator(), offset, limit, model, buyer, status), as_json, COLUMNS)


@app.command()
def export(
    model: ModelName,
    buyer: BuyerName,
    output: Annotated[Path, Option(help="The file to write.")],
    format: CopyFormat = TORCHSCRIPT,
) -> None:
    """Save a buyer's copy, with its manifest beside it. This counts as that buyer's download."""
    from taggant.service.selling import copies, downloads

    site, actor = open_site(), operator()
    copy = _copy_in_use(site, model, buyer)
    file = downloads.file_of(site, actor, copy.id, format)
    beside = {output.with_suffix(".manifest.json"): copies.manifest_of(site, actor, copy.id)}
    for name in copy.companions if format == WEIGHTS_ALONE else ():
        beside[output.with_name(name)] = copies.companion_of(site, actor, copy.id, name)
    refuse_existing(output, *beside)
    # Recorded once it is written and before it appears, so that neither a full disk nor a crash misleads a trace.
    with writing_whole(output) as written:
        written.write(file.path.read_bytes())
        written.flush()
        downloads.record_sending(site, actor, copy.id, 0, file.size, format)
    for path, text in beside.items():
        write_whole(path, text.encode())
