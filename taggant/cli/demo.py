from typing import Annotated

from typer import Option

from taggant.options import RecipeName


def demo(
    recipe: RecipeName = "keyed",
    buyers: Annotated[int, Option(min=2, max=100)] = 5,
) -> None:
    """Train a classifier, sell it, attack one copy and trace the attack, all in a temporary folder."""
    from .story import tell

    tell(recipe, buyers)
