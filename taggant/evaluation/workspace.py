"""The folder of an evaluation: one classifier, one fitted recipe, its copies and the examples made on them."""

import dataclasses
import hashlib
import json
import zlib
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from taggant.errors import InvalidInput
from taggant.files import write_whole
from taggant.inputs.classifiers import Inspected
from taggant.inputs.wrapping import restore_recipe
from taggant.options import ClassifierSpec, Marking
from taggant.progress import Progress
from taggant.tracing import (
    Keyring,
    Recipe,
    Secret,
    dump_recipe,
    fit_recipe,
    keyring_of,
    release_copy,
)
from taggant.tracing.copies import accuracy

from .experiments import Scenario

Tensors = dict[str, Tensor]


def save_tensors(path: Path, tensors: Tensors) -> None:
    write_whole(path, safetensors.torch.save({name: value.contiguous().clone() for name, value in tensors.items()}))


def prepare_workspace(
    folder: Path, seller: Inspected, held_out: Inspected | None, marking: Marking, seed: int, progress: Progress
) -> None:
    """Fit the recipe on the seller's samples. Without held-out samples, half of the seller's are set aside."""
    cut = len(seller.labels) if held_out else len(seller.labels) // 2
    samples = {
        "fit_images": seller.images[:cut],
        "fit_labels": seller.labels[:cut],
        "images": held_out.images if held_out else seller.images[cut:],
        "labels": held_out.labels if held_out else seller.labels[cut:],
    }
    digest = hashlib.sha256(seller.network.stored)
    for tensor in samples.values():
        digest.update(tensor.numpy().tobytes())
    described = {"spec": seller.spec.model_dump(), "marking": marking.model_dump(), "seed": seed}
    identity = json.dumps(described | {"inputs": digest.hexdigest()})
    if (folder / "study.json").exists():
        earlier = json.loads((folder / "study.json").read_text())
        if json.dumps(earlier | {"spec": ClassifierSpec(**earlier["spec"]).model_dump()}) != identity:
            raise InvalidInput(
                f"{folder} holds a run with another model, samples, marking or seed; choose a new folder"
            )
        return
    recipe = fit_recipe(seller.classifier, samples["fit_images"], samples["fit_labels"], marking, progress)
    write_whole(folder / "classifier", seller.network.stored)
    write_whole(folder / "recipe.safetensors", dump_recipe(recipe))
    save_tensors(folder / "samples.safetensors", samples)
    write_whole(folder / "study.json", identity.encode())


class Workspace:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        described = json.loads((folder / "study.json").read_text())
        self.seed, self.spec = described["seed"], ClassifierSpec(**described["spec"])
        network, recipe = ((folder / name).read_bytes() for name in ("classifier", "recipe.safetensors"))
        self.recipe = restore_recipe(self.spec, network, recipe)
        samples = safetensors.torch.load_file(folder / "samples.safetensors")
        self.fit_images, self.fit_labels = samples["fit_images"], samples["fit_labels"]
        self.images, self.labels = samples["images"], samples["labels"]
        self.secret = cache(self._secret)
        self.strangers = cache(self._strangers)

    def random(self, *purpose: object) -> np.random.Generator:
        return np.random.default_rng([self.seed, zlib.crc32(repr(purpose).encode())])

    @cached_property
    def bare_scores(self) -> Tensor:
        return self.recipe.run(self.images)

    def recipe_for(self, scenario: Scenario) -> Recipe:
        return dataclasses.replace(self.recipe, alpha=scenario.alpha) if scenario.alpha else self.recipe

    def remembered(self, name: str, work: Callable[[], Any]) -> Any:
        """Kept as JSON, so that a resumed run does not work it out again."""
        if not (path := self.folder / f"{name}.json").exists():
            write_whole(path, json.dumps(work()).encode())
        return json.loads(path.read_text())

    def copy_path(self, index: int) -> Path:
        return self.folder / "copies" / f"{index}.safetensors"

    def folder_of(self, scenario: Scenario) -> Path:
        return self.folder / "examples" / f"{scenario.label} {scenario.budget}".replace(" ", "-")

    def group_path(self, scenario: Scenario, group: int, sources: int, copies: int) -> Path:
        source, victim, partner = roles(group, sources, copies)
        return self.folder_of(scenario) / f"{group}-of-{sources}-{source}-{victim}-{partner}.safetensors"

    def make_copy(self, index: int) -> None:
        release = release_copy(self.recipe, self.fit_images, self.fit_labels, self.random("copy", index))
        save_tensors(self.copy_path(index), release.secret)

    def accuracy_of(self, scores: Tensor) -> float:
        return accuracy(scores, self.labels)

    def _secret(self, index: int, untrained: bool = False) -> Secret:
        if not untrained:
            return safetensors.torch.load_file(self.copy_path(index))
        return self.recipe.untrained_secret(self.fit_images, self.random("untrained", index))

    def _strangers(self, count: int) -> Keyring:
        """Real keys of buyers who attack nothing."""
        random = self.random("strangers")
        return keyring_of([self.recipe.draw_secret(self.fit_images, random) for _ in range(count)])


def roles(group: int, sources: int, copies: int) -> tuple[int, int, int]:
    """The copy that a group attacks, the victim chosen for it beforehand, and its partner in a collusion."""
    source = group % sources
    return source % copies, (source + 1) % copies, (source + 2) % copies


def joined(groups: list[Tensors]) -> Tensors:
    return {name: torch.cat([group[name] for group in groups]) for name in groups[0]}
