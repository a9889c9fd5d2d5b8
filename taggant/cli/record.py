"""Checking what the seller has signed for."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from typer import Exit, Option, Typer

from .common import Limit, Offset, open_site, operator, show
from .output import AsJson, print_json, say

journal = Typer(name="journal", help="Read and check the journal.")


def verify(
    bundle: Path,
    public_key: Annotated[Path, Option(help="The seller's key, as you got it before the dispute.")],
    manifest: Annotated[Path | None, Option(help="The named buyer's manifest, as it came with the copy.")] = None,
    as_json: AsJson = False,
) -> None:
    """Check a case bundle offline. The exit status is 1 if anything differs."""
    from taggant.record.verification import verify_bundle

    result = verify_bundle(bundle, public_key.read_bytes(), manifest.read_bytes() if manifest else None)
    _conclude(result.checked, result.differences, as_json, result.notes)


def public_key() -> None:
    """Print the keys that check this seller's manifests and bundles, the present one first."""
    from taggant.service.core.journal import public_key

    print(public_key(open_site()), end="")


def replace_signing_key() -> None:
    """Sign with a new key from now on, and print the public keys. Older documents still verify."""
    from taggant.service.core.journal import replace_signing_key

    print(replace_signing_key(open_site(), operator()), end="")


@journal.command("list")
def list_entries(
    who: Annotated[str, Option(help="How the name of whoever did it begins.")] = "",
    action: Annotated[str, Option(help="How the action begins, as 'report exported'.")] = "",
    subject: Annotated[str, Option(help="An id, or part of a name or a title.")] = "",
    offset: Offset = 0,
    limit: Limit = 100,
    as_json: AsJson = False,
) -> None:
    """List entries, newest first."""
    from taggant.service.core.journal import list_entries

    show(list_entries(open_site(), offset, limit, who, action, subject), as_json, ("number", "subject_name", "content"))


@journal.command()
def check(
    manifest: Annotated[list[Path] | None, Option(help="A buyer's manifest, whose head must still be there.")] = None,
    as_json: AsJson = False,
) -> None:
    """Check that no entry has been changed or cut off. The exit status is 1 if one has."""
    from taggant.service.core.journal import journal_faults

    faults = journal_faults(open_site(), [path.read_bytes() for path in manifest or ()])
    _conclude([] if faults else ["the journal is unbroken, and holds every manifest's head"], faults, as_json)


def _conclude(checked: list[str], differences: list[str], as_json: bool, notes: Sequence[str] = ()) -> None:
    if as_json:
        print_json({"valid": not differences, "checked": checked, "notes": notes, "differences": differences})
    else:
        for heading, lines in (("ok", checked), ("note", notes), ("DIFFERS", differences)):
            for line in lines:
                say(f"{heading}: {line}")
    raise Exit(1 if differences else 0)
