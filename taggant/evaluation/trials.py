"""Trace kept examples, through the same function as the service."""

from dataclasses import dataclass, field

import numpy as np
import safetensors.torch
import torch

from taggant.tracing import Exhibit, Keyring, keyring_of, trace
from taggant.tracing.copies import as_pixels

from .experiments import Experiments, Scenario
from .workspace import Tensors, Workspace, roles

POOLED = "saved, ten pooled"
WITH_ORIGINAL = "saved, with original"
UNNAMED_VICTIM = "harmful, victim not named"


@dataclass(frozen=True)
class Trial:
    form: str
    buyers: int
    first: bool
    identified: bool
    innocent_named: bool
    transfers: bool
    # The source's, then each innocent copy's. Kept for the smallest trials of saved images.
    dols: list[float] = field(default_factory=list)


def load_group(workspace: Workspace, experiments: Experiments, scenario: Scenario, group: int) -> Tensors:
    return safetensors.torch.load_file(workspace.group_path(scenario, group, experiments.sources, experiments.copies))


def exhibits_in(kept: Tensors, form: str, with_original: bool = False) -> list[Exhibit]:
    """The investigator is given the image and its true label, and not the attacked one."""
    return [
        Exhibit(
            as_pixels(kept[form][index]),
            int(kept["labels"][index]),
            original=as_pixels(kept["originals"][index]) if with_original else None,
        )
        for index in kept[f"{form}.reached"].nonzero().flatten().tolist()
    ]


def among_strangers(
    workspace: Workspace, experiments: Experiments, buyers: int, known: list[int], random: np.random.Generator
) -> Keyring:
    """The secrets of the `known` copies, and then those of buyers who attack nothing."""
    strangers = workspace.strangers(most := max(experiments.pooled_buyers, *experiments.buyers))
    start, first = (
        random.integers(most - buyers + len(known) + 1),
        keyring_of([workspace.secret(index) for index in known]),
    )
    return {name: torch.cat([first[name], rest[start:][: buyers - len(known)]]) for name, rest in strangers.items()}


def trace_group(workspace: Workspace, experiments: Experiments, scenario: Scenario, group: int) -> list[Trial]:
    kept, recipe = load_group(workspace, experiments, scenario, group), workspace.recipe_for(scenario)
    source, victim, partner = roles(group, experiments.sources, experiments.copies)
    culprits = [source, partner] if scenario.target == "pair" else [source]
    random = workspace.random("line-up", scenario.label, group)

    def line_up(buyers: int, known: list[int]) -> Keyring:
        if not recipe.offer.trains_secrets:
            return among_strangers(workspace, experiments, buyers, known, random)
        others = random.permutation([index for index in range(experiments.copies) if index not in (*known, victim)])
        return keyring_of([workspace.secret(int(index), scenario.untrained) for index in (*known, *others)][:buyers])

    def trial(form: str, exhibits: list[Exhibit], buyers: int, transfers: bool = False) -> Trial:
        known = [*culprits, victim] if form == UNNAMED_VICTIM else culprits
        result = trace(recipe, exhibits, line_up(buyers, known))
        guilty = range(len(culprits))
        return Trial(
            form,
            buyers,
            first=result.ranking[0] in guilty,
            identified=any(buyer in guilty for buyer in result.named),
            innocent_named=any(buyer not in guilty for buyer in result.named),
            transfers=transfers,
            dols=result.scores.dol[:10].tolist() if form == "saved" else [],
        )

    buyers = sorted(count for count in experiments.buyers if count > len(culprits))
    middle, most = buyers[(len(buyers) - 1) // 2 :][:1], buyers[-1:]
    saved = exhibits_in(kept, "saved")
    transfers = kept["transfers"][kept["saved.reached"]].tolist()
    trials = [
        trial("saved", [each], count, moved) for each, moved in zip(saved, transfers, strict=True) for count in buyers
    ]
    # Each row's name, the kept form, and its numbers of buyers.
    rows = [("harmful", "harmful", most if scenario.is_side else buyers)]
    if not scenario.is_side:
        rows += [(form, form, middle) for form in ("float", "harmful-jpeg", "harmful-jpeg-subsampled")]
        rows += [(UNNAMED_VICTIM, "harmful", middle)] + [(WITH_ORIGINAL, "saved", most)] * recipe.offer.has_p_values
    for name, form, counts in rows:
        exhibits = exhibits_in(kept, form, with_original=name == WITH_ORIGINAL)
        trials += [trial(name, [exhibit], count) for exhibit in exhibits for count in counts]
    return [*trials, trial(POOLED, saved, experiments.pooled_buyers)] if saved else trials
