"""Make marked copies and trace images to them, with no server. See docs/python-api.md."""

from .catalog import RECIPES, dump_recipe, fit_recipe, load_recipe
from .evidence import Exhibit, Reading
from .memory import Memory, Question
from .recipe import Keyring, Recipe, Secret, keyring_of
from .release import Release, release_copy
from .verdict import Trace, trace

__all__ = [
    "RECIPES",
    "Exhibit",
    "Keyring",
    "Memory",
    "Question",
    "Reading",
    "Recipe",
    "Release",
    "Secret",
    "Trace",
    "dump_recipe",
    "fit_recipe",
    "keyring_of",
    "load_recipe",
    "release_copy",
    "trace",
]
