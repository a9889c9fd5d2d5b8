"""Cases in which every candidate is innocent. Whoever is named in one is falsely accused."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import torch

from taggant.options import DEFAULT_LEVEL
from taggant.tracing import Exhibit, Secret
from taggant.tracing.copies import as_pixels, fooled_by
from taggant.tracing.keyed import KeyedRecipe
from taggant.tracing.keyed.probe import distinct
from taggant.tracing.keyed.significance import weigh
from taggant.tracing.verdict import case_p_values

from .experiments import GROUP, Experiments
from .forms import as_png, push
from .trials import exhibits_in, load_group
from .workspace import Tensors, Workspace

BUYERS = 100
# Each draw of evidence is tried on this many line-ups of other keys.
CASES_A_DRAW = 100
# Only the images nearest a boundary can be one copy's mistake.
DOUBTFUL_IMAGES = 400

# Evidence, and the buyer whom it was seen to fool.
Draw = tuple[list[Exhibit], Secret | None]


@dataclass(frozen=True)
class Tally:
    kind: str
    pooled: bool
    cases: int
    accusations: int
    # The victim's p-value once its selection is paid for. It must be no smaller than a uniform one.
    victim_p: float | None


def kinds_in(experiments: Experiments) -> list[str]:
    targets = {scenario.target for scenario in experiments.scenarios() if scenario.alpha is None}
    needs = {"attacks on the unmarked classifier": "bare"} | dict.fromkeys(list(KINDS)[-2:], "copy")
    return [kind for kind in KINDS if kind not in needs or needs[kind] in targets]


def draws_in(experiments: Experiments) -> range:
    return range(-(-experiments.innocent_cases // CASES_A_DRAW))


def try_innocents(workspace: Workspace, experiments: Experiments, kind: str, draws: range) -> list[Tally]:
    """Counts every p-value under the level, even where the service would say `not_adversarial` instead."""
    recipe, tallies = workspace.recipe, []
    assert isinstance(recipe, KeyedRecipe)
    strangers = workspace.strangers(BUYERS * CASES_A_DRAW)["key"]
    draws_a_key = recipe.settings["most_draws"]
    for draw in draws:
        exhibits, victim = KINDS[kind](workspace, experiments, draw, workspace.random(kind, draw))
        probes = recipe.probe(exhibits)
        for pooled, chosen in ((False, probes[:1]), (True, [probes[index] for index in distinct(probes)])):
            if not chosen:
                continue
            p_values = weigh(chosen, strangers, draws_a_key).p_if_victim
            assert p_values is not None
            line_ups, victim_p = p_values.view(CASES_A_DRAW, BUYERS), None
            if victim is not None:
                victim_p = float(weigh(chosen, victim["key"][None], draws_a_key).p_if_victim)  # type: ignore[arg-type]
                line_ups[:, 0] = victim_p
            accused = int((case_p_values(line_ups, BUYERS) < DEFAULT_LEVEL).any(1).sum())
            tallies.append(Tally(kind, pooled, CASES_A_DRAW, accused, victim_p))
    return tallies


def _held_out(workspace: Workspace, indices: list[int]) -> list[Exhibit]:
    return [Exhibit(as_pixels(workspace.images[index]), int(workspace.labels[index])) for index in indices]


def _natural(
    workspace: Workspace, experiments: Experiments, draw: int, random: np.random.Generator, right: bool
) -> Draw:
    pool = ((workspace.bare_scores.argmax(1) == workspace.labels) == right).nonzero().flatten()
    return _held_out(workspace, random.permutation(pool.tolist())[:GROUP].tolist()), None


def _noise(workspace: Workspace, experiments: Experiments, draw: int, random: np.random.Generator) -> Draw:
    images = as_png(torch.from_numpy(random.random((GROUP, *workspace.images.shape[1:]), np.float32)))
    return [Exhibit(image, int(random.integers(len(workspace.spec.class_names)))) for image in images], None


@cache
def _mistakes(workspace: Workspace, line_up: int) -> tuple[list[Secret], torch.Tensor, torch.Tensor]:
    """A hundred buyers, doubtful images that the unmarked classifier gets right, and who gets which wrong."""
    margins = fooled_by(workspace.bare_scores, workspace.labels)
    doubtful = margins.where(margins < 0, -torch.inf).topk(min(DOUBTFUL_IMAGES, int((margins < 0).sum()))).indices
    random = workspace.random("mistaken buyers", line_up)
    buyers = [workspace.recipe.draw_secret(workspace.fit_images, random) for _ in range(BUYERS)]
    answers = torch.stack([workspace.recipe.run(workspace.images[doubtful], buyer).argmax(1) for buyer in buyers])
    return buyers, doubtful, answers != workspace.labels[doubtful]


def _one_copys_mistakes(workspace: Workspace, experiments: Experiments, draw: int, random: np.random.Generator) -> Draw:
    """Its rarest mistakes first, so those that no other copy makes lead."""
    buyers, doubtful, wrong = _mistakes(workspace, draw // BUYERS)
    own = wrong[draw % BUYERS]
    rarest = doubtful[own][wrong.sum(0)[own].argsort(stable=True)]
    return _held_out(workspace, rarest[:GROUP].tolist()), buyers[draw % BUYERS]


def _some_examples(workspace: Workspace, experiments: Experiments, target: str, random: np.random.Generator) -> Tensors:
    """One group, so that pooled images share a source and an attack, and are as alike as they can be."""
    scenarios = [s for s in experiments.scenarios() if s.target == target and s.alpha is None and not s.untrained]
    scenario = scenarios[random.integers(len(scenarios))]
    kept = load_group(workspace, experiments, scenario, int(random.choice(scenario.groups)))
    order = torch.from_numpy(random.permutation(len(kept["labels"])))
    return {name: value[order] for name, value in kept.items() if len(value) == len(order)}


def _attacks(
    workspace: Workspace, experiments: Experiments, draw: int, random: np.random.Generator, target: str
) -> Draw:
    return exhibits_in(_some_examples(workspace, experiments, target, random), "saved"), None


def _pushed_to_a_victim(workspace: Workspace, experiments: Experiments, draw: int, random: np.random.Generator) -> Draw:
    kept, victim = (
        _some_examples(workspace, experiments, "copy", random),
        workspace.recipe.draw_secret(workspace.fit_images, random),
    )
    kept["pushed"], kept["pushed.reached"] = push(
        lambda pixels: workspace.recipe.run(pixels, victim),
        as_pixels(kept["originals"]),
        kept["float"],
        kept["labels"],
        as_png,
    )
    return exhibits_in(kept, "pushed"), victim


# Naming a victim only takes it out of the running, so the unnamed case bounds the named one.
KINDS: dict[str, Callable[[Workspace, Experiments, int, np.random.Generator], Draw]] = {
    "clean images": partial(_natural, right=True),
    "natural mistakes": partial(_natural, right=False),
    "one copy's rarest mistakes": _one_copys_mistakes,
    "noise": _noise,
    "attacks on the unmarked classifier": partial(_attacks, target="bare"),
    "attacks on a copy outside the line-up": partial(_attacks, target="copy"),
    "pushed until they fool an unnamed victim": _pushed_to_a_victim,
}
