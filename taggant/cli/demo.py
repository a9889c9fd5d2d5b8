from typing import Annotated

from typer import Option

from taggant.offers import DEFAULT_OFFER
from taggant.options import RecipeName


def demo(
    recipe: RecipeName = DEFAULT_OFFER.name,
    buyers: Annotated[int, Option(min=2, max=100)] = 5,
) -> None:
    """Train a classifier and sell it, attack a buyer, and scan that buyer's log, all in a temporary folder."""
    from .story import tell

    tell(recipe, buyers)
