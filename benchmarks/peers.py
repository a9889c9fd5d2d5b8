"""Trace the same attacks on the same images under `keyed`, `paper` and the method of Cheng et al.

python -m benchmarks.peers FOLDER [--examples 50] [--only SYSTEM]

FOLDER is that of a `taggant evaluate` under `keyed`. What is made is kept there, so the same command resumes.
"""

import argparse
import statistics
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import cast

import numpy as np
import torch

from taggant.evaluation.attacking import make_group
from taggant.evaluation.experiments import BUDGETS, LABEL_ONLY, Experiments, Scenario
from taggant.evaluation.results import rate
from taggant.evaluation.trials import among_strangers, exhibits_in, load_group
from taggant.evaluation.workspace import Workspace, roles, save_tensors
from taggant.options import Marking
from taggant.tracing import Exhibit, Recipe, Secret, fit_recipe, keyring_of, release_copy, trace
from taggant.tracing.copies import predict

from . import cheng

BUYERS = (5, 50)
# Really made. Where secrets are trained, the rest of a line-up is derived from these.
COPIES = 10
PLAN = Experiments(copies=COPIES, buyers=list(BUYERS), pooled_buyers=max(BUYERS), format="onnx")
QUERIES = BUDGETS | {"boundary": 10_000}
# An exhibit, its source, and the copies that are neither that nor its victim.
Case = tuple[Exhibit, int, list[int]]


class System(ABC):
    # What a buyer who undoes the marking attacks, and at what strength.
    undone: tuple[str, float | None] = ("cut", None)
    uses_originals = True

    def __init__(self, folder: Path, name: str) -> None:
        self.workspace, self.name = Workspace(folder), name

    @abstractmethod
    def issue(self, random: np.random.Generator) -> Secret: ...

    @abstractmethod
    def firsts(self, cases: Sequence[Case], buyers: int) -> list[bool]:
        """Whether each source ranks first."""

    def costs(self) -> str:
        workspace, bare = self.workspace, predict(self.workspace.recipe.classifier, self.workspace.images)

        def issued(index: int) -> dict[str, float]:
            started = time.process_time()
            secret, seconds = self.issue(workspace.random("copy", index)), time.process_time() - started
            if not workspace.copy_path(index).exists():
                save_tensors(workspace.copy_path(index), secret)
            scores = predict(workspace.recipe.build(workspace.secret(index)), workspace.images)
            return {"seconds": seconds, "cost": workspace.accuracy_of(bare) - workspace.accuracy_of(scores)}

        made = [workspace.remembered(f"issued/{index}", partial(issued, index)) for index in range(COPIES)]
        cost, seconds = statistics.mean(each["cost"] for each in made), statistics.median(e["seconds"] for e in made)
        return f"{self.name}: {COPIES} copies cost {cost:.2f} points, and one takes {seconds:.2f} s of a core to issue"

    def rows(self, scenario: Scenario) -> Iterator[str]:
        for group in scenario.groups:
            if not self.workspace.group_path(scenario, group, PLAN.sources, COPIES).exists():
                make_group(self.workspace, PLAN, scenario, group)
        for form in ("saved", "harmful"):
            for with_original in (False, True)[: 1 + self.uses_originals]:
                cases = [
                    (exhibit, source, [each for each in range(COPIES) if each not in (source, victim)])
                    for group in scenario.groups
                    for source, victim, _ in [roles(group, PLAN.sources, COPIES)]
                    for exhibit in exhibits_in(load_group(self.workspace, PLAN, scenario, group), form, with_original)
                ]
                rates = [f"among {buyers}: {rate(self.firsts(cases, buyers) if cases else [])}" for buyers in BUYERS]
                yield " | ".join([self.name + " with the original" * with_original, scenario.label, form, *rates])


class Keyed(System):
    undone: tuple[str, float | None] = ("filter", 0.01)

    def issue(self, random: np.random.Generator) -> Secret:
        workspace = self.workspace
        return release_copy(workspace.recipe, workspace.fit_images, workspace.fit_labels, random).secret

    def firsts(self, cases: Sequence[Case], buyers: int) -> list[bool]:
        workspace, random = self.workspace, self.workspace.random("peers")
        line_ups = (among_strangers(workspace, PLAN, buyers, [source], random) for _, source, _ in cases)
        return [
            trace(workspace.recipe, [case[0]], each).ranking[0] == 0 for case, each in zip(cases, line_ups, strict=True)
        ]


class Paper(Keyed):
    undone, uses_originals = System.undone, False

    def __init__(self, folder: Path, name: str) -> None:
        super().__init__(folder, name)
        workspace, marking = self.workspace, Marking(recipe="paper", accuracy_budget=20)
        workspace.folder = folder / name
        workspace.recipe = fit_recipe(workspace.recipe.classifier, workspace.fit_images, workspace.fit_labels, marking)

    def firsts(self, cases: Sequence[Case], buyers: int) -> list[bool]:
        workspace, random = self.workspace, self.workspace.random("peers")

        def shuffled(secret: Secret) -> Secret:
            """Training treats all classes alike, so this is as likely a tracer as the one that it is made from."""
            order = torch.from_numpy(random.permutation(len(secret["head.bias"])))
            return secret | {name: secret[name][order] for name in ("head.weight", "head.bias")}

        def is_first(exhibit: Exhibit, source: int, others: list[int]) -> bool:
            innocents = [shuffled(workspace.secret(others[number % len(others)])) for number in range(buyers - 1)]
            return (
                trace(workspace.recipe, [exhibit], keyring_of([workspace.secret(source), *innocents])).ranking[0] == 0
            )

        return [is_first(*case) for case in cases]


class Cheng(System):
    zero = 0.5

    def __init__(self, folder: Path, name: str) -> None:
        super().__init__(folder, name)
        self.method = cheng.Cheng(self.workspace.recipe.classifier, self.zero)
        # Attacks need nothing of a recipe but its `build`.
        self.workspace.folder, self.workspace.recipe = folder / name, cast(Recipe, self.method)
        self.copy = cache(lambda index: self.method.build(self.workspace.secret(index)))

    def issue(self, random: np.random.Generator) -> Secret:
        return self.method.draw_secret(self.workspace.fit_images, self.workspace.fit_labels, random)

    def firsts(self, cases: Sequence[Case], buyers: int) -> list[bool]:
        random, signs = self.workspace.random("peers"), []
        for exhibit, source, others in cases:
            copies = list(map(self.copy, [source, *others][:buyers]))
            masks = [copies[0].mask, *(cheng.draw_mask(exhibit.image.shape, random) for _ in range(buyers - 1))]
            signs.append(self.method.signs(exhibit, torch.stack(masks), copies))
        return cheng.best_case(torch.stack(signs))


class BlackCheng(Cheng):
    zero = 0


SYSTEMS: dict[str, type[Keyed | Cheng]] = {"keyed": Keyed, "paper": Paper, "cheng": Cheng, "cheng-black": BlackCheng}


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__, allow_abbrev=False)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--examples", type=int, default=50, help="for each attack on labels; the others get twice that")
    parser.add_argument("--only", nargs="+", choices=SYSTEMS, default=list(SYSTEMS))
    options = parser.parse_args()
    for name in options.only:
        system = SYSTEMS[name](options.folder, name)
        print(system.costs(), flush=True)
        pgd, transferring = (Scenario(each, QUERIES[each], 2 * options.examples) for each in ("pgd", "mi-di-ti"))
        undone = replace(pgd, target=system.undone[0], strength=system.undone[1])
        on_labels = [Scenario(each, QUERIES[each], options.examples) for each in LABEL_ONLY]
        for scenario in (pgd, transferring, undone, *on_labels):
            for row in system.rows(scenario):
                print(row, flush=True)


if __name__ == "__main__":
    main()
