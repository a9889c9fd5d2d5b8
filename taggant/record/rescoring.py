"""Compute the accused buyer's figures again from an arbiter's bundle, with today's scoring."""

from typing import Any

import safetensors.torch

from taggant.inputs.classifiers import restore_recipe
from taggant.inputs.images import image_for
from taggant.options import ClassifierSpec
from taggant.tracing import Exhibit, keyring_of
from taggant.tracing.verdict import case_p_values

from .bundle import ARBITER_FILES


def rescore(case: dict[str, Any], files: dict[str, bytes]) -> tuple[int, dict[str, float]]:
    """The version of today's scoring, and the figures that it gives."""
    spec = ClassifierSpec(**case["classifier"])
    recipe = restore_recipe(spec, files[ARBITER_FILES["network"]], files[ARBITER_FILES["recipe"]])
    exhibits = [
        Exhibit(
            image_for(spec, files[each["file"]], each["file"])[0],
            each["true_label"],
            each["attacked_label"],
            each["original_file"] and image_for(spec, files[each["original_file"]], each["original_file"])[0],
        )
        for each in case["exhibits"]
    ]
    scores = recipe.score(exhibits, keyring_of([safetensors.torch.load(files[ARBITER_FILES["secret"]])]))
    figures = {"dol": float(scores.dol)}
    if scores.p_value is not None and scores.p_if_victim is not None:
        figures["p_value"] = float(scores.p_value)
        figures["p_case"] = float(case_p_values(scores.p_if_victim, len(case["candidates"]), case["attempt"]))
    return recipe.scoring, figures
