import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option, Typer

from taggant.errors import TaggantError
from taggant.files import write_new

from .common import SERVER, Limit, Offset, show
from .output import AsJson, print_json, print_table, say

if TYPE_CHECKING:
    from taggant.service.investigating.views import CaseView

    from .local_desk import LocalDesk
    from .remote_desk import RemoteDesk

app = Typer(name="cases", help="Read, correct and export cases.")
AttemptNumber = Annotated[int | None, Option(min=1, help="Which attempt at the case.", show_default="the latest")]
Rows = Annotated[int | None, Option("--limit", min=1, help="Rows of the ranking.", show_default="10, or 100 as JSON")]
Order = Annotated[Literal["score", "dol"], Option(help="dol is the paper's plain order.")]
Accused = Annotated[str | None, Option(help="Which named buyer it is about.", show_default="the first")]
Output = Annotated[Path, Option(help="The file to write.")]


def open_desk() -> "LocalDesk | RemoteDesk":
    """Each is imported only if it is used, so that a client of a server needs neither a database nor torch."""
    if address := os.environ.get(SERVER):
        # httpx would import its own command line, which takes a tenth of a short command.
        sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
        from .remote_desk import RemoteDesk

        return RemoteDesk(address.strip())
    from .local_desk import LocalDesk

    return LocalDesk()


@app.command("list")
def list_cases(
    search: Annotated[str, Option(help="Words in a title, a note or a file's name.")] = "",
    model: str | None = None,
    verdict: Literal["identified", "inconclusive", "not_adversarial"] | None = None,
    closed: Annotated[bool | None, Option("--closed/--open", show_default="both")] = None,
    offset: Offset = 0,
    limit: Limit = 100,
    as_json: AsJson = False,
) -> None:
    """List cases, newest first."""
    found = open_desk().cases(offset, limit, search, model, verdict, closed)
    show(found, as_json, ("id", "title", "kind", "model_name", "status", "verdict", "closed"))


@app.command("show")
def show_case(
    case_id: str, attempt: AttemptNumber = None, order: Order = "score", rows: Rows = None, as_json: AsJson = False
) -> None:
    """Show a case's verdict and ranking. A trace that was interrupted is finished first."""
    case = open_desk().case(case_id, attempt, rows or (100 if as_json else 10), order)
    if case.status == "failed":
        raise TaggantError(f"the trace of case {case.id} failed: {case.error}")
    if as_json:
        print_json(case.model_dump(mode="json"))
    else:
        _print_case(case)


@app.command()
def exhibits(
    case_id: str,
    buyer: Annotated[str | None, Option(help="Only those that carry the evidence against this buyer.")] = None,
    attempt: AttemptNumber = None,
    offset: Offset = 0,
    limit: Limit = 100,
    as_json: AsJson = False,
) -> None:
    """List a case's images."""
    found = open_desk().exhibits(case_id, attempt, buyer, offset, limit)
    show(found, as_json, ("number", "file_name", "true_label", "reading", "fault"))


@app.command()
def update(
    case_id: str,
    title: str | None = None,
    note: Annotated[str | None, Option(help="A note to add.")] = None,
    closed: Annotated[bool | None, Option("--close/--reopen", help="A closed case takes no evidence.")] = None,
) -> None:
    """Retitle, annotate, close or reopen a case."""
    if note is not None:
        open_desk().add_note(case_id, note)
    open_desk().update(case_id, title, closed)


@app.command()
def report(case_id: str, output: Output, attempt: AttemptNumber = None, buyer: Accused = None) -> None:
    """Write a printable HTML report."""
    write_new(output, open_desk().report(case_id, attempt, buyer))


@app.command()
def bundle(
    case_id: str,
    output: Output,
    attempt: AttemptNumber = None,
    buyer: Accused = None,
    arbiter: Annotated[bool, Option(help="Add the unmarked classifier and the buyer's secret.")] = False,
) -> None:
    """Write a signed bundle, which `taggant verify` checks."""
    write_new(output, open_desk().bundle(case_id, attempt, buyer, arbiter))


def _print_case(case: "CaseView") -> None:
    print(f"Case {case.id}: {case.verdict or case.status}\n{case.summary}")
    columns = {"rank", "buyer_name", "score", "p_value", "p_case"} | ({"dol"} if case.kind == "images" else set())
    if case.ranking:
        print_table([row.model_dump(include=columns) for row in case.ranking])
    lines = [*case.changes, *case.notices, *(f"Would help: {line}" for line in case.advice)]
    lines += [f"Note by {note.written_by}: {' '.join(note.text.split())}" for note in case.notes]
    if case.named and case.exhibit_count > 1 and case.kind == "images":
        lines.append(f"To see which images: taggant cases exhibits {case.id} --buyer {case.named[0]}")
    for line in lines:
        say(line)
