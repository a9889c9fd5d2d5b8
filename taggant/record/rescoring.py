"""Compute the accused buyer's score again from an arbiter's bundle."""

import math
from typing import Any

import safetensors.torch

from taggant.inputs.classifiers import restore_classifier
from taggant.inputs.images import image_at_size
from taggant.options import ClassifierSpec
from taggant.tracing import Exhibit, keyring_of, load_recipe
from taggant.tracing.verdict import case_p_values

from .bundle import ARBITER_FILES

# Processors and library versions differ in the last digits. P-values are compared as logarithms.
TOLERANCE = 0.02


def score_differences(case: dict[str, Any], files: dict[str, bytes]) -> list[str]:
    spec = ClassifierSpec(**case["classifier"])
    recipe = load_recipe(files[ARBITER_FILES["recipe"]], restore_classifier(spec, files[ARBITER_FILES["network"]]))
    exhibits = [
        Exhibit(
            image_at_size(files[each["file"]], each["file"], spec.size)[0],
            each["true_label"],
            each["attacked_label"],
            each["original_file"] and image_at_size(files[each["original_file"]], each["original_file"], spec.size)[0],
        )
        for each in case["exhibits"]
    ]
    scores = recipe.score(exhibits, keyring_of([safetensors.torch.load(files[ARBITER_FILES["secret"]])]))
    found = {"dol": float(scores.dol)}
    if scores.p_value is not None and scores.p_if_victim is not None:
        found["p_value"] = float(scores.p_value)
        found["p_case"] = float(case_p_values(scores.p_if_victim, len(case["candidates"]), case["attempt"]))
    stated = case["accused"]["scores"]

    def agree(name: str) -> bool:
        scale = float if name == "dol" else math.log
        return math.isclose(scale(found[name]), scale(stated[name]), rel_tol=TOLERANCE, abs_tol=TOLERANCE)

    return [
        f"{name}: the bundle says {stated[name]:.4g}, and it is {found[name]:.4g}" for name in found if not agree(name)
    ]
