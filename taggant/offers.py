"""What each recipe offers, for code that must not import torch. Ask here, and never test a recipe's name."""

from dataclasses import dataclass

from . import limits

# Somebody always ranks first. That is a lead only if innocent buyers do as well in under this share of cases.
LEAD_LEVEL = 0.05
# On average, at most this share of the images that are attributed to a buyer have nothing to do with its copy.
STRAY_SHARE = 0.005


@dataclass(frozen=True)
class Offer:
    name: str
    # A few words for a seller who is choosing, and a paragraph for a report.
    headline: str
    method: str
    default_alpha: float
    # Without p-values a recipe gives leads, and never names a buyer.
    has_p_values: bool
    # A secret that has to be trained is too dear to make by the thousand.
    trains_secrets: bool
    # Whether a copy's classifier is marked, and so can be sold without its tracer.
    marks_weights: bool
    # What one more buyer adds to the scoring of one exhibit.
    seconds_a_buyer: float
    most_images: int
    needs_labels: bool

    @property
    def lacks_leaks(self) -> str | None:
        """Why a leaked model cannot be traced, if it cannot."""
        return None if self.has_p_values else f"the recipe `{self.name}` names nobody, and cannot trace a leaked model"


KEYED = Offer(
    name="keyed",
    headline="names a buyer, with an error rate",
    method=(
        "Each buyer's copy was made with a secret key of random numbers. The evidence is turned into vectors "
        "without using any key, and each key is scored by how well it lines up with them. For a key that had no "
        "part in making the evidence, the distribution of that score is known, which gives the p-value. The case "
        "p-value also pays for the number of buyers, for every choice of labels and images, for each time the case "
        "was traced, and for the chance that the images were noticed because they fooled that buyer's own copy."
    ),
    default_alpha=0.3,
    has_p_values=True,
    trains_secrets=False,
    marks_weights=True,
    seconds_a_buyer=5e-6,
    most_images=limits.IMAGES_IN_A_CASE,
    needs_labels=False,
)
PAPER = Offer(
    name="paper",
    headline="the published method, leads only",
    method=(
        "Each buyer's copy holds a separately trained tracer (Fang et al., arXiv 2301.01218v1). Buyers are ordered "
        "by how much their tracer prefers the attacked label to the true one. This method has no known error rate, "
        "so it gives leads and names nobody."
    ),
    default_alpha=0.15,
    has_p_values=False,
    trains_secrets=True,
    marks_weights=False,
    seconds_a_buyer=5e-4,
    most_images=32,
    needs_labels=True,
)
OFFERS = {offer.name: offer for offer in (KEYED, PAPER)}
DEFAULT_OFFER = KEYED
