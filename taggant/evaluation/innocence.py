"""Cases in which every candidate is innocent, each with keys of its own. Whoever is named is falsely accused."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor

from taggant.tracing import Exhibit
from taggant.tracing.copies import as_pixels, fooled_by, minmax

from .casework import LOG_IMAGES
from .experiments import GROUP, Experiments
from .forms import as_png, push
from .innocent_cases import Stock
from .looking import choose_after_looking
from .trials import exhibits_in, load_group
from .workspace import Tensors, Workspace, joined

BUYERS = 5
# Only the images nearest a boundary can be one copy's mistake. A copy is run on some of the nearest.
DOUBTFUL_IMAGES = 200
TRIED_FOR_MISTAKES = 48
TRANSFERRED_IMAGES = 100
# An example that fools the unmarked classifier by this much is taken to fool every copy, to spare running them.
SURE_MARGIN = 0.25

Random = np.random.Generator
# The false accusations in so many cases, for each way of presenting the evidence.
Play = Callable[[Workspace, Experiments, int, Random], Counter[str]]


@dataclass(frozen=True)
class Kind:
    play: Play
    cases_a_job: int = 100
    # Where each case runs a copy: the share of the cases that is played at 32 x 32. Larger images get fewer.
    share: float | None = None
    # The target of the attacks that it needs.
    needs: str | None = None


@dataclass(frozen=True)
class Tally:
    kind: str
    presented: str
    cases: int
    accusations: int


def innocence_jobs(workspace: Workspace, experiments: Experiments) -> list[tuple[str, int, int]]:
    """Each job's kind, number and cases."""
    made = {scenario.target for scenario in experiments.scenarios() if scenario.alpha is None}
    made |= {"transfer"} if experiments.casework("false-accusations") else set()
    jobs = []
    for name, kind in KINDS.items():
        if "false-accusations" in experiments.names and kind.needs in (None, *made):
            share = kind.share * min(1, 32 * 32 / workspace.images[0, 0].numel()) if kind.share else 1
            cases, step = max(1, round(share * experiments.innocent_cases)), kind.cases_a_job
            jobs += [(name, start // step, min(step, cases - start)) for start in range(0, cases, step)]
    return jobs


def try_innocents(workspace: Workspace, experiments: Experiments, kind: str, job: int, cases: int) -> list[Tally]:
    examples = sorted(f"{each.label} {each.budget} {each.examples}" for each in experiments.scenarios())
    inputs = workspace.random(kind, examples if KINDS[kind].needs else None).integers(2**32)
    counts = workspace.remembered(
        f"innocents/{workspace.recipe.scoring}-{inputs}-{job}-{cases}",
        lambda: KINDS[kind].play(workspace, experiments, cases, workspace.random(kind, job)),
    )
    return [Tally(kind, presented, cases, count) for presented, count in counts.items()]


def _keys(stock: Stock, random: Random, cases: int) -> Tensor:
    return stock.keys(int(random.integers(2**62)), cases, BUYERS)


def _singly_and_pooled(stock: Stock, keys: Tensor) -> Counter[str]:
    forms = {"single": range(len(stock.exhibits))[:1], "pooled": range(len(stock.exhibits))}
    return Counter({name: stock.accusations(stock.examined(some), keys) if some else 0 for name, some in forms.items()})


def _among_strangers(draw: Callable[[Workspace, Experiments, Random], list[Exhibit]]) -> Play:
    def play(workspace: Workspace, experiments: Experiments, cases: int, random: Random) -> Counter[str]:
        stock = Stock(workspace.recipe, draw(workspace, experiments, random))
        return _singly_and_pooled(stock, _keys(stock, random, cases))

    return play


def _held_out(workspace: Workspace, indices: list[int]) -> list[Exhibit]:
    return [Exhibit(as_pixels(workspace.images[index]), int(workspace.labels[index])) for index in indices]


def _natural(workspace: Workspace, experiments: Experiments, random: Random, right: bool) -> list[Exhibit]:
    pool = ((workspace.bare_scores.argmax(1) == workspace.labels) == right).nonzero().flatten()
    return _held_out(workspace, random.permutation(pool.tolist())[:GROUP].tolist())


def _noise(workspace: Workspace, experiments: Experiments, random: Random) -> list[Exhibit]:
    images = as_png(torch.from_numpy(random.random((GROUP, *workspace.images.shape[1:]), np.float32)))
    return [Exhibit(image, int(random.integers(len(workspace.spec.class_names)))) for image in images]


def _some_examples(workspace: Workspace, experiments: Experiments, target: str, random: Random) -> Tensors:
    """One group, so that pooled images share a source and an attack, and are as alike as they can be."""
    scenarios = [s for s in experiments.scenarios() if s.target == target and s.alpha is None and not s.untrained]
    scenario = scenarios[random.integers(len(scenarios))]
    kept = load_group(workspace, experiments, scenario, int(random.choice(scenario.groups)))
    order = torch.from_numpy(random.permutation(len(kept["labels"])))
    return {name: value[order] for name, value in kept.items() if len(value) == len(order)}


def _attacks(workspace: Workspace, experiments: Experiments, random: Random, target: str) -> list[Exhibit]:
    return exhibits_in(_some_examples(workspace, experiments, target, random), "saved")


def _clean_log(workspace: Workspace, experiments: Experiments, cases: int, random: Random) -> Counter[str]:
    stock = Stock(
        workspace.recipe, _held_out(workspace, random.permutation(len(workspace.labels))[:LOG_IMAGES].tolist())
    )
    examined = stock.examined(range(len(stock.exhibits)), labelled=False)
    return Counter({f"{len(stock.exhibits):,} unlabelled": stock.accusations(examined, _keys(stock, random, cases))})


@cache
def _doubtful(workspace: Workspace) -> Stock:
    margins = fooled_by(minmax(workspace.bare_scores), workspace.labels)
    return Stock(workspace.recipe, _held_out(workspace, margins.abs().argsort()[:DOUBTFUL_IMAGES].tolist()))


def _one_buyers_mistakes(workspace: Workspace, experiments: Experiments, cases: int, random: Random) -> Counter[str]:
    """The first buyer's copy makes them. The second's is the one that a wrong statement names."""
    stock, found = _doubtful(workspace), Counter[str]()
    images = torch.stack([each.image for each in stock.exhibits])
    labels = torch.tensor([each.true_label for each in stock.exhibits])
    for keys in _keys(stock, random, cases):
        tried, answers = torch.from_numpy(random.permutation(len(labels))[:TRIED_FOR_MISTAKES]), labels.repeat(2, 1)
        answers[0, tried] = workspace.recipe.run(images[tried], {"key": keys[0]}).argmax(1)
        if not (wrong := (answers[0] != labels).nonzero().flatten().tolist()):
            continue
        answers[1, wrong] = workspace.recipe.run(images[wrong], {"key": keys[1]}).argmax(1)
        forms = {
            "found_at right": stock.examined(wrong, 0, answers[0].tolist()),
            "found_at wrong": stock.examined(wrong, 1, answers[1].tolist()),
            "found_at absent": stock.examined(wrong),
            "unlabelled": stock.examined(wrong, labelled=False),
        }
        found.update({name: stock.accusations(examined, keys[None]) for name, examined in forms.items()})
    return found


@cache
def _transferring(workspace: Workspace, experiments_json: str, source: int) -> tuple[Stock, Tensor]:
    """One source's examples, and how far each fools the unmarked classifier."""
    experiments = Experiments.model_validate_json(experiments_json)
    (scenario,) = experiments.casework("false-accusations")
    kept = joined(
        [load_group(workspace, experiments, scenario, each) for each in scenario.groups[source :: experiments.sources]]
    )
    margins = workspace.recipe.margins(kept["saved"], kept["labels"])[kept["saved.reached"]]
    return Stock(workspace.recipe, exhibits_in(kept, "saved")), margins


def _transferred(workspace: Workspace, experiments: Experiments, cases: int, random: Random) -> Counter[str]:
    """Those of an outsider's examples that fool the first buyer, who is not said to be the victim."""
    stock, margins = _transferring(workspace, experiments.model_dump_json(), int(random.integers(experiments.sources)))
    images = torch.stack([each.image for each in stock.exhibits])
    labels, found = torch.tensor([each.true_label for each in stock.exhibits]), 0
    for keys in _keys(stock, random, cases):
        harmful: list[int] = []
        for some in torch.from_numpy(random.permutation(len(labels))).split(TRANSFERRED_IMAGES // 2):
            unsure = some[margins[some] < SURE_MARGIN]
            harmful += some[margins[some] >= SURE_MARGIN].tolist()
            if len(unsure):
                harmful += unsure[
                    workspace.recipe.run(images[unsure], {"key": keys[0]}).argmax(1) != labels[unsure]
                ].tolist()
            if len(harmful) >= TRANSFERRED_IMAGES:
                break
        found += stock.accusations(stock.examined(harmful[:TRANSFERRED_IMAGES]), keys[None]) if harmful else 0
    return Counter({f"up to {TRANSFERRED_IMAGES}": found})


def _pushed_to_a_victim(workspace: Workspace, experiments: Experiments, cases: int, random: Random) -> Counter[str]:
    found = Counter[str]()
    for keys in _keys(Stock(workspace.recipe, []), random, cases):
        kept, victim = _some_examples(workspace, experiments, "copy", random), {"key": keys[0]}
        run = partial(workspace.recipe.run, secret=victim)
        kept["pushed"], kept["pushed.reached"] = push(
            run, as_pixels(kept["originals"]), kept["float"], kept["labels"], as_png
        )
        found.update(_singly_and_pooled(Stock(workspace.recipe, exhibits_in(kept, "pushed")), keys[None]))
    return found


KINDS = {
    "clean images": Kind(_among_strangers(partial(_natural, right=True)), 200),
    "natural mistakes": Kind(_among_strangers(partial(_natural, right=False)), 200),
    "noise": Kind(_among_strangers(_noise), 200),
    "attacks on the unmarked classifier": Kind(_among_strangers(partial(_attacks, target="bare")), 200, needs="bare"),
    "attacks on a copy outside the line-up": Kind(
        _among_strangers(partial(_attacks, target="copy")), 200, needs="copy"
    ),
    "clean logs": Kind(_clean_log, 4000),
    "chosen after looking": Kind(lambda workspace, _, cases, random: choose_after_looking(workspace, cases, random)),
    "one buyer's own mistakes": Kind(_one_buyers_mistakes, share=1),
    "transferred from an outsider to an unnamed victim": Kind(_transferred, share=1, needs="transfer"),
    "pushed until they fool an unnamed victim": Kind(_pushed_to_a_victim, 20, share=0.02, needs="copy"),
}
