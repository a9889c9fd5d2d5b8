"""Make marked copies and trace images to them, with no server. See docs/python-api.md."""

from .catalog import RECIPES, dump_recipe, fit_recipe, load_recipe
from .evidence import Exhibit, Reading
from .leaks import Leak, trace_leak
from .memory import Memory, Question
from .probes import make_probes
from .recipe import Clue, Keyring, Recipe, Secret, keyring_of
from .release import Release, release_copy
from .verdict import Trace, trace

__all__ = [
    "RECIPES",
    "Clue",
    "Exhibit",
    "Keyring",
    "Leak",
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
    "make_probes",
    "release_copy",
    "trace",
    "trace_leak",
]
