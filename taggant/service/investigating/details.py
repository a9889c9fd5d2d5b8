"""What an attempt found beyond its figures. Exhibits go by their numbers, and copies by their ids."""

from typing import Any

from pydantic import BaseModel

from taggant.store.tables import Attempt

from ..core.site import Site


class Details(BaseModel):
    # For each named copy, the exhibits that carry the evidence, each with the reading that held.
    carriers: dict[str, dict[int, str]] = {}
    # The readings that were tried, and why an exhibit could not be read at all.
    readings: dict[int, list[str]] = {}
    faults: dict[int, str] = {}
    cut_to_8_bits: list[int] = []
    # Their true labels look like slips.
    doubted: list[int] = []
    # Set aside for every exhibit.
    victims: list[str] = []
    # Their true labels are known, and they do not fool the copy where they were said to be found.
    harmless: list[int] = []
    # Of a leak: how many marked layers its file has, or how many of its answers fit their probes, and out of how many.
    fitting: tuple[int, int] | None = None
    # For each named copy, all that an arbiter needs beside the bundle's files to compute its figures again.
    terms: dict[str, dict[str, Any]] = {}


def details_of(site: Site, attempt: Attempt) -> Details:
    """Empty for an attempt of format 1, which did not tell exhibits apart."""
    return Details.model_validate_json(site.files.get(attempt.details_file)) if attempt.details_file else Details()
