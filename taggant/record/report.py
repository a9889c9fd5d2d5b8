"""The printable report of a case: one HTML file that needs nothing else."""

from typing import Any

import jinja2

from taggant.figures import shown

METHODS = {
    "keyed": (
        "Each buyer's copy was made with a secret key of random numbers. The evidence is turned into vectors "
        "without using any key, and each key is scored by how well it lines up with them. For a key that had no "
        "part in making the evidence, the distribution of that score is known, which gives the p-value. The case "
        "p-value also pays for the number of buyers, for every choice of labels and images, for each time the case "
        "was traced, and for the chance that the images were noticed because they fooled that buyer's own copy."
    ),
    "paper": (
        "Each buyer's copy holds a separately trained tracer (Fang et al., arXiv 2301.01218v1). Buyers are ordered "
        "by how much their tracer prefers the attacked label to the true one. This method has no known error rate, "
        "so it gives leads and names nobody."
    ),
}
LIMITS = [
    "A trace shows which copy was attacked, not whose hands did it. Anybody who has the buyer's file, or can query "
    "the buyer's deployment, can make images that point at that buyer.",
    "The seller holds every secret and could make such images too. This report assumes an honest seller.",
    "It assumes genuine evidence: that the images, their labels and any originals were not chosen or changed with "
    "knowledge of a buyer's secret.",
    "A buyer who is not named is not thereby cleared.",
]


def render_report(case: dict[str, Any], pictures: list[str]) -> str:
    """`pictures` has a data URL for each exhibit."""
    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__), autoescape=True)
    templates.filters["figure"] = shown
    return templates.get_template("report.html").render(case=case, pictures=pictures)
