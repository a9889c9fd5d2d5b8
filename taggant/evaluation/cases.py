"""Trace kept examples, through the same function as the service."""

from dataclasses import dataclass, field

import safetensors.torch
import torch

from taggant.tracing import Exhibit, Keyring, keyring_of, trace
from taggant.tracing.copies import as_pixels

from .examples import sources_of
from .plan import Plan, Scenario
from .study import Study, Tensors, roles

POOLED = "saved, ten pooled"
WITH_ORIGINAL = "saved, with original"
UNNAMED_VICTIM = "harmful, victim not named"


@dataclass(frozen=True)
class Case:
    form: str
    buyers: int
    first: bool
    identified: bool
    innocent_named: bool
    transfers: bool
    # The source's, then each innocent copy's. Kept for the smallest cases of saved images.
    dols: list[float] = field(default_factory=list)


def load_group(study: Study, plan: Plan, scenario: Scenario, group: int) -> Tensors:
    return safetensors.torch.load_file(study.group_path(scenario, group, sources_of(scenario, plan), plan.copies))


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


def trace_group(study: Study, plan: Plan, scenario: Scenario, group: int) -> list[Case]:
    kept, recipe = load_group(study, plan, scenario, group), study.recipe_for(scenario)
    source, victim, partner = roles(group, sources_of(scenario, plan), plan.copies)
    culprits = [source, partner] if scenario.target == "pair" else [source]
    random = study.random("line-up", scenario.label, group)

    def line_up(buyers: int, known: list[int]) -> Keyring:
        if recipe.name == "paper":
            others = random.permutation([index for index in range(plan.copies) if index not in (*known, victim)])
            return keyring_of([study.secret(int(index), scenario.untrained) for index in (*known, *others)][:buyers])
        strangers = study.strangers(max(plan.pooled_buyers, *plan.buyers))["key"]
        start = random.integers(len(strangers) - buyers + 1)
        known_keys = keyring_of([study.secret(index) for index in known])["key"]
        return {"key": torch.cat([known_keys, strangers[start : start + buyers - len(known)]])}

    def case(form: str, exhibits: list[Exhibit], buyers: int, transfers: bool = False) -> Case:
        result = trace(recipe, exhibits, line_up(buyers, [*culprits, victim] if form == UNNAMED_VICTIM else culprits))
        guilty = range(len(culprits))
        return Case(
            form,
            buyers,
            first=result.ranking[0] in guilty,
            identified=any(buyer in guilty for buyer in result.named),
            innocent_named=any(buyer not in guilty for buyer in result.named),
            transfers=transfers,
            dols=result.scores.dol[:10].tolist() if form == "saved" else [],
        )

    buyers = sorted(count for count in plan.buyers if count > len(culprits))
    middle, most = buyers[(len(buyers) - 1) // 2 :][:1], buyers[-1:]
    saved = exhibits_in(kept, "saved")
    transfers = kept["transfers"][kept["saved.reached"]].tolist()
    cases = [
        case("saved", [each], count, moved) for each, moved in zip(saved, transfers, strict=True) for count in buyers
    ]
    # Each row's name, the kept form, and its numbers of buyers.
    rows = [("harmful", "harmful", most if scenario.is_side else buyers)]
    if not scenario.is_side:
        rows += [(form, form, middle) for form in ("float", "harmful-jpeg", "harmful-jpeg-subsampled")]
        rows += [(UNNAMED_VICTIM, "harmful", middle)] + [(WITH_ORIGINAL, "saved", most)] * (recipe.name == "keyed")
    for name, form, counts in rows:
        exhibits = exhibits_in(kept, form, with_original=name == WITH_ORIGINAL)
        cases += [case(name, [exhibit], count) for exhibit in exhibits for count in counts]
    return [*cases, case(POOLED, saved, plan.pooled_buyers)] if saved else cases
