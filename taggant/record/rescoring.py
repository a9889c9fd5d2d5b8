"""Compute the accused buyer's figures again from an arbiter's bundle, with today's scoring."""

import io
import zipfile
from functools import partial
from typing import Any

import safetensors.torch

from taggant.errors import InvalidInput
from taggant.inputs.exhibits import DecodedExhibits, ExhibitFile
from taggant.inputs.leaked import tensors_in
from taggant.inputs.probes import answers_in, clue_in_answers
from taggant.inputs.wrapping import restore_recipe
from taggant.options import ClassifierSpec
from taggant.tracing import Keyring, Recipe, keyring_of, trace_leak
from taggant.tracing.history import History
from taggant.tracing.recipe import Testimony
from taggant.tracing.verdict import case_p_values

from .bundle import ARBITER_FILES, PROBES


def rescore(case: dict[str, Any], files: dict[str, bytes]) -> tuple[int, dict[str, float]]:
    """The version of today's scoring, and the figures that it gives."""
    spec = ClassifierSpec(**case["classifier"])
    recipe = restore_recipe(spec, files[ARBITER_FILES["network"]], files[ARBITER_FILES["recipe"]])
    keyring = keyring_of([safetensors.torch.load(files[ARBITER_FILES["secret"]])])
    # Format 1 had only cases of images.
    figures = _of_images if case.get("kind", "images") == "images" else _of_leak
    return recipe.scoring, figures(case, files, spec, recipe, keyring)


def _of_leak(
    case: dict[str, Any], files: dict[str, bytes], spec: ClassifierSpec, recipe: Recipe, keyring: Keyring
) -> dict[str, float]:
    evidence, terms = [(each["file"], files[each["file"]]) for each in case["exhibits"]], case["terms"]
    if case["kind"] == "file":
        ((name, file),) = evidence
        clue = recipe.clue_in_weights(tensors_in(file, name))
    else:
        with zipfile.ZipFile(io.BytesIO(files[PROBES])) as probes:
            clue = clue_in_answers(recipe, spec, probes, answers_in(evidence, probes, spec.class_names))
    p_value = trace_leak(recipe, clue, keyring, price=terms["price"]).p_value
    p_case = case_p_values(p_value, len(case["candidates"]), terms["attempt"], terms["rounds"])
    return {"p_value": float(p_value), "p_case": float(p_case)}


def _of_images(
    case: dict[str, Any], files: dict[str, bytes], spec: ClassifierSpec, recipe: Recipe, keyring: Keyring
) -> dict[str, float]:
    # Format 1 paid for nothing but its attempt.
    terms = case.get("terms") or {"history": {"attempt": case["attempt"]}, "testimony": None, "rounds": 1}
    # Without testimony, no buyer where an image was found has this version.
    places = {"this buyer": 0, "another buyer": 1} if terms["testimony"] else {}
    exhibits = DecodedExhibits(
        spec,
        (
            ExhibitFile(
                each["number"],
                each["file"],
                partial(files.__getitem__, each["file"]),
                each["original_file"] and partial(files.__getitem__, each["original_file"]),
                each["true_label"],
                each["attacked_label"],
                places.get(each.get("found_at")),
                each.get("box"),
            )
            for each in case["exhibits"]
        ),
    )
    if exhibits.faults:
        raise InvalidInput(f"the bundle's evidence cannot be read: {next(iter(exhibits.faults.values()))}")
    history, testimony = History(**terms["history"]), terms["testimony"] and Testimony(**terms["testimony"])
    scores = recipe.score(exhibits, keyring, history, testimony)
    figures = {"dol": float(scores.dol)}
    if scores.p_value is not None and scores.p_if_victim is not None:
        figures["p_value"] = float(scores.p_value)
        figures["p_case"] = float(
            case_p_values(scores.p_if_victim, len(case["candidates"]), history.attempt, terms["rounds"])
        )
    return figures
