"""The journal's hash chain. A link needs only its entry's digest, so a bundle can withhold the entry."""

from collections.abc import Iterable, Mapping
from typing import Any

from .signing import sha256

START = "0" * 64


def link(previous_hash: str, number: int, content_digest: str) -> str:
    return sha256(f"{previous_hash} {number} {content_digest}".encode())


def chain_faults(
    entries: Iterable[Mapping[str, Any]],
    heads: Iterable[Mapping[str, Any]] = (),
    after: Mapping[str, Any] | None = None,
) -> list[str]:
    """What is wrong with entries that follow `after`, or begin the journal, and must pass through `heads`.

    An entry has its `number`, its `hash`, and its `content` or the `digest` of that.
    """
    number, previous = (after["number"], after["hash"]) if after else (0, START)
    unmet, faults = {(head["number"], head["hash"]) for head in heads}, []
    for entry in entries:
        if entry["number"] != number + 1:
            faults.append(f"journal entry {entry['number']} follows entry {number}")
        number = entry["number"]
        digest = sha256(entry["content"].encode()) if "content" in entry else entry["digest"]
        if entry["hash"] != link(previous, number, digest):
            faults.append(f"journal entry {number} does not match its hash")
        previous = entry["hash"]
        unmet.discard((number, previous))
    return faults + [
        f"the journal ends at entry {number}, short of entry {signed}, which was signed for"
        if signed > number
        else f"journal entry {signed} is not the one that was signed for"
        for signed, _ in sorted(unmet)
    ]
