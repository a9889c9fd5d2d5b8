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
LEAK_LIMITS = [
    "This shows whose copy the model came from, not who passed it on or runs it. The buyer's file may have been "
    "stolen, and the suspect may have a right to it.",
    "The seller holds every secret and could make such a model too. This report assumes an honest seller.",
    "It assumes genuine evidence: that the file or the answers are the suspect's own, and were not chosen or changed "
    "with knowledge of a buyer's secret.",
    "A buyer who is not named is not thereby cleared.",
]
LEAK_METHOD = (
    "Each buyer's copy was made with a secret key of random numbers. A file's weights, less the unmarked ones, give an "
    "estimate of that key. So do a model's answers to probes: images on which the unmarked classifier is undecided. "
    "Neither the probes nor the estimate use any key. Each key is scored by how well it lines up with the estimate. "
    "For a key that had no part in the model, the distribution of that score is known, which gives the p-value. The "
    "case p-value also pays for the number of buyers, and for each time the case was traced."
)


def render_report(case: dict[str, Any], listed: list[dict[str, Any]], pictures: list[str]) -> str:
    """`listed` has the exhibits that it is about, and `pictures` a data URL for each of the first ones."""
    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__), autoescape=True)
    templates.filters |= {"figure": shown, "count": "{:,.0f}".format}
    return templates.get_template("report.html").render(
        case=case, listed=listed, pictures=pictures, stray_share=STRAY_SHARE
    )
