from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option, Typer

from taggant import limits
from taggant.errors import TaggantError
from taggant.files import write_new

from .common import Limit, ModelName, Offset, open_site, operator, show
from .output import AsJson, print_json, print_table

if TYPE_CHECKING:
    from taggant.service.investigating.views import CaseView

app = Typer(name="cases", help="Read and export cases.")
AttemptNumber = Annotated[int | None, Option(min=1, help="Which attempt at the case.", show_default="the latest")]
Rows = Annotated[int | None, Option("--limit", min=1, help="Rows of the ranking.", show_default="10, or 100 as JSON")]
Order = Annotated[Literal["score", "dol"], Option(help="dol is the paper's plain order.")]
Accused = Annotated[str | None, Option(help="Which named buyer it is about.", show_default="the first")]
Output = Annotated[Path, Option(help="The file to write.")]


def trace(
    model: ModelName,
    images: Annotated[list[Path], Argument(metavar="IMAGE...")],
    true_label: Annotated[list[str], Option(help="A class name or index: once, or once for each image.")],
    attacked_label: Annotated[list[str] | None, Option(help="What the fooled model said, likewise.")] = None,
    original: Annotated[list[Path] | None, Option(help="The image before the attack, once for each.")] = None,
    victim: Annotated[list[str] | None, Option(help="The buyer whose deployment was fooled.")] = None,
    case: Annotated[str | None, Option(help="Add the images to this case.")] = None,
    title: str | None = None,
    order: Order = "score",
    rows: Rows = None,
    as_json: AsJson = False,
) -> None:
    """Find the copy that suspect images were made on."""
    from taggant.service.investigating.evidence import Upload, pair_with_labels, submit

    def read(paths: list[Path]) -> list[Upload]:
        uploads = []
        for path in paths:
            with path.open("rb") as file:
                uploads.append(Upload(path.name, file.read(limits.IMAGE_BYTES + 1)))
        return uploads

    submitted = pair_with_labels(read(images), true_label, attacked_label or [], read(original or []))
    case_id, attempt = submit(
        open_site(),
        operator(),
        submitted,
        victim or [],
        model_reference=model,
        case_id=case,
        title=title,
        wait=True,
    )
    show_case(case_id, attempt, order, rows, as_json)


@app.command("list")
def list_cases(offset: Offset = 0, limit: Limit = 100, as_json: AsJson = False) -> None:
    """List cases, newest first."""
    from taggant.service.investigating import cases

    show(
        cases.list_cases(open_site(), offset, limit),
        as_json,
        ("id", "title", "model_name", "status", "verdict"),
    )


@app.command("show")
def show_case(
    case_id: str, attempt: AttemptNumber = None, order: Order = "score", rows: Rows = None, as_json: AsJson = False
) -> None:
    """Show a case's verdict and ranking. A trace that was interrupted is finished first."""
    from taggant.service.investigating import cases
    from taggant.service.running import waiting

    site = open_site()
    with site.reading() as session:
        job_id = cases.attempt_of(session, case_id, attempt).id
    waiting.take_over_if_abandoned(site, job_id)
    case = cases.get_case(site, case_id, attempt, 0, rows or (100 if as_json else 10), order)
    if case.status == "failed":
        raise TaggantError(f"the trace of case {case.id} failed: {case.error}")
    if as_json:
        print_json(case.model_dump(mode="json"))
    else:
        _print_case(case)


@app.command()
def report(case_id: str, output: Output, attempt: AttemptNumber = None, buyer: Accused = None) -> None:
    """Write a printable HTML report."""
    from taggant.service.investigating import exports

    write_new(output, exports.case_report(open_site(), case_id, attempt, buyer).encode())


@app.command()
def bundle(
    case_id: str,
    output: Output,
    attempt: AttemptNumber = None,
    buyer: Accused = None,
    arbiter: Annotated[bool, Option(help="Add the unmarked classifier and the buyer's secret.")] = False,
) -> None:
    """Write a signed bundle, which `taggant verify` checks."""
    from taggant.service.investigating import exports

    write_new(output, exports.case_bundle(open_site(), operator(), case_id, attempt, buyer, arbiter))


def _print_case(case: "CaseView") -> None:
    print(f"Case {case.id}: {case.verdict or case.status}\n{case.summary}")
    print_table(
        [row.model_dump(include={"rank", "buyer_name", "score", "dol", "p_value", "p_case"}) for row in case.ranking]
    )
    for line in (*case.notices, *(f"Would help: {line}" for line in case.advice)):
        print(line)
