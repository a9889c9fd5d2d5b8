"""The printable report of a case: one HTML file that needs nothing else."""

from typing import Any

import jinja2

from taggant.offers import STRAY_SHARE
from taggant.text import shown

PICTURES_SHOWN = 50
LIMITS = [
    "A trace shows which copy was attacked, not whose hands did it. Anybody who has the buyer's file, or can query "
    "the buyer's deployment, can make images that point at that buyer.",
    "The seller holds every secret and could make such images too. This report assumes an honest seller.",
    "It assumes genuine evidence: that the images, their labels and any originals were not chosen or changed with "
    "knowledge of a buyer's secret.",
    "A buyer who is not named is not thereby cleared.",
]


def render_report(case: dict[str, Any], listed: list[dict[str, Any]], pictures: list[str]) -> str:
    """`listed` has the exhibits that it is about, and `pictures` a data URL for each of the first ones."""
    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__), autoescape=True)
    templates.filters |= {"figure": shown, "count": "{:,.0f}".format}
    return templates.get_template("report.html").render(
        case=case, listed=listed, pictures=pictures, stray_share=STRAY_SHARE
    )
