"""An evaluation's findings as tables, which the terminal, the JSON and the report all show."""

import math
import os
import platform
import statistics
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch
from scipy import stats

from taggant.options import DEFAULT_LEVEL
from taggant.tracing.copies import as_pixels
from taggant.tracing.devices import chosen_device
from taggant.tracing.wear import CLEAN, JPEG_QUALITY, SENSOR_NOISE

from .casework import Outcome
from .experiments import Experiments, Scenario
from .fidelity import ALPHAS, Fidelity
from .forms import FORMS
from .innocence import Tally
from .leaking import Traced
from .tactics import Finding, Played
from .trials import Trial, load_group
from .workspace import Tensors, Workspace, joined

MONTE_CARLO_DRAWS = 10_000
Item = TypeVar("Item")
Row = dict[str, Any]


@dataclass(frozen=True)
class Rate:
    """With its 95% Wilson interval. All three shares are in percent."""

    hits: float
    total: int
    percent: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.percent:.1f}% ({self.low:.1f} to {self.high:.1f}, n={self.total})" if self.total else "n=0"


def rate(outcomes: Iterable[float]) -> Rate:
    values = list(outcomes)
    if not values:
        return Rate(0, 0, 0, 0, 100)
    hits = sum(values)
    interval = stats.binomtest(round(hits), len(values)).proportion_ci(method="wilson")
    return Rate(hits, len(values), 100 * hits / len(values), 100 * interval.low, 100 * interval.high)


@dataclass(frozen=True)
class Table:
    title: str
    note: str
    rows: list[Row]


@dataclass(frozen=True)
class Results:
    setup: dict[str, Any]
    tables: dict[str, Table]
    # For each attack on a copy: the DOLs of the source, and of innocent copies.
    dols: dict[str, dict[str, list[float]]]


def collect(
    workspace: Workspace,
    experiments: Experiments,
    fidelity: list[Fidelity],
    trials: dict[Scenario, list[Trial]],
    outcomes: list[Outcome],
    played: list[Played],
    leaks: list[Traced],
    tallies: list[Tally],
) -> Results:
    kept = {
        s: joined([load_group(workspace, experiments, s, group) for group in s.groups]) for s in experiments.scenarios()
    }
    on_copies = {
        s: [c for c in found if c.dols and c.buyers == max(experiments.buyers)]
        for s, found in trials.items()
        if s.target == "copy"
    }
    main = {scenario: found for scenario, found in on_copies.items() if found and not scenario.is_side}
    tables = {
        "accuracy": _accuracy(workspace, fidelity),
        "accuracy_by_alpha": _accuracy_by_alpha(workspace, fidelity),
        "attacks": _attacks(kept),
        "tracing": _tracing(trials),
        "buyers": _buyers(main, workspace.random("monte carlo")),
        "transfer": _transfer(main),
        "casework": _casework(outcomes),
        "false_accusations": _false_accusations(tallies),
        "evasion": _evasion(played),
        "leaks": _leaks(leaks, max(experiments.buyers)),
    }
    device = chosen_device()
    hardware = f"{os.cpu_count()} {platform.machine()} cores"
    if device.type == "cuda":
        hardware = torch.cuda.get_device_name(device)
    setup = {
        "recipe": workspace.recipe.offer.name,
        "alpha": workspace.recipe.alpha,
        "seed": workspace.seed,
        "fitting samples": len(workspace.fit_labels),
        "held-out samples": len(workspace.labels),
        "hardware": hardware,
        "plan": experiments.model_dump(exclude={"names"}) | {"experiments": experiments.names},
    }
    dols = {
        scenario.label: {
            "source": [c.dols[0] for c in found],
            "innocent": [dol for c in found for dol in c.dols[1:]],
        }
        for scenario, found in on_copies.items()
    }
    return Results(setup, {name: table for name, table in tables.items() if table.rows}, dols)


def _grouped(items: Iterable[Item], key: Callable[[Item], Hashable]) -> dict[Any, list[Item]]:
    groups: dict[Any, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def _accuracy(workspace: Workspace, fidelity: Sequence[Fidelity]) -> Table:
    row = {
        "unmarked": rate((workspace.bare_scores.argmax(1) == workspace.labels).tolist()),
        "copies": len(fidelity),
        "mean cost": statistics.mean(each.cost_by_condition[CLEAN] for each in fidelity),
        "worst cost": max(each.cost_by_condition[CLEAN] for each in fidelity),
        "mean cost on noisy images": statistics.mean(each.cost_by_condition["noisy"] for each in fidelity),
        "mean cost on JPEGs": statistics.mean(each.cost_by_condition["jpeg"] for each in fidelity),
        "change in confidence": statistics.mean(each.confidence_change for each in fidelity),
    }
    note = f"Costs are in points. Noise is Gaussian, of deviation {SENSOR_NOISE}. JPEGs are of quality {JPEG_QUALITY}."
    return Table("Accuracy", note, [row])


def _accuracy_by_alpha(workspace: Workspace, fidelity: Sequence[Fidelity]) -> Table:
    costs = np.mean([each.cost_by_alpha for each in fidelity], 0).round(6).tolist()
    bare = workspace.accuracy_of(workspace.bare_scores)
    rows = [{"alpha": alpha, "accuracy": bare - cost, "cost": cost} for alpha, cost in zip(ALPHAS, costs, strict=True)]
    return Table("Accuracy against alpha", "The same copies with the tracer reweighted; the mean of all.", rows)


def _distance(examples: Tensors, form: str) -> float | None:
    distances = (as_pixels(examples[form]) - as_pixels(examples["originals"])).flatten(1).norm(dim=1)
    reached = distances[examples[f"{form}.reached"]]
    return reached.median().item() if len(reached) else None


def _attacks(kept: dict[Scenario, Tensors]) -> Table:
    rows = [
        {
            "attack": scenario.label,
            "queries": int(examples["queries"].median()),
            "time in model %": round(100 * float(examples["seconds"][:, 1].sum() / examples["seconds"][:, 0].sum()))
            or None,
            "form": form,
            "reached": rate(examples[f"{form}.reached"].tolist()),
            "distance": _distance(examples, form),
        }
        for scenario, examples in kept.items()
        for form in (("float", "saved") if scenario.is_side else ("float", *FORMS))
    ]
    return Table("Attacks", "Medians. Distance is L2 from the original, with pixels in [0, 1].", rows)


def _outcomes(trials: Sequence[Trial | Finding]) -> Row:
    return {
        "ranked first": rate(trial.first for trial in trials),
        "identified": rate(trial.identified for trial in trials),
        "innocents named": sum(trial.innocent_named for trial in trials),
    }


def _tracing(trials: dict[Scenario, list[Trial]]) -> Table:
    rows = [
        {"attack": scenario.label, "evidence": form, "buyers": buyers} | _outcomes(alike)
        for scenario, found in trials.items()
        for (form, buyers), alike in _grouped(found, lambda trial: (trial.form, trial.buyers)).items()
    ]
    note = "Of the examples that reached each form. The victim is set aside unless the row says otherwise."
    return Table("Tracing", note, rows)


def _buyers(main: dict[Scenario, list[Trial]], random: np.random.Generator) -> Table:
    rows = []
    for scenario, trials in main.items():
        dols = np.array([trial.dols for trial in trials])
        beaten = (dols[:, 1:] < dols[:, :1]).sum(1)
        for buyers in range(2, dols.shape[1] + 1):
            # Over every choice of innocents from the line-up.
            wins = [math.comb(count, buyers - 1) / math.comb(dols.shape[1] - 1, buyers - 1) for count in beaten]
            sources = random.choice(dols[:, 0], MONTE_CARLO_DRAWS)
            innocents = random.choice(dols[:, 1], (MONTE_CARLO_DRAWS, buyers - 1))
            estimate = 100 * float((sources > innocents.max(1)).mean())
            rows.append({"attack": scenario.label, "buyers": buyers, "measured": rate(wins), "estimated %": estimate})
    note = "Saved images in the order of plain DOL. The estimate is the paper's, sampled from two copies' DOLs."
    return Table("Tracing against the number of buyers", note, rows)


def _transfer(main: dict[Scenario, list[Trial]]) -> Table:
    rows = [
        {
            "attack": scenario.label,
            "buyers": trials[0].buyers,
            "fool the victim as saved": rate(trial.transfers for trial in trials),
            "first if so": rate(trial.first for trial in trials if trial.transfers),
            "first if not": rate(trial.first for trial in trials if not trial.transfers),
        }
        for scenario, trials in main.items()
    ]
    return Table("Transferable and non-transferable examples", "Saved images, not pushed toward the victim.", rows)


def _casework(outcomes: list[Outcome]) -> Table:
    rows = [
        {
            "evidence": evidence,
            "buyers": alike[0].buyers,
            "fewest attacks in a case": min(each.attacks for each in alike),
            "identified": rate(each.identified for each in alike),
            "attacks picked out": rate(n < each.picked_out for each in alike for n in range(each.attacks)),
            "fewest picked out": min(each.picked_out for each in alike),
            "most strays": max(each.strays for each in alike),
            "innocents named": sum(each.innocent_named for each in alike),
        }
        for evidence, alike in _grouped(outcomes, lambda outcome: outcome.evidence).items()
    ]
    return Table("Casework", "Harmful examples only. A stray is a clean image that was attributed to the source.", rows)


def _false_accusations(tallies: list[Tally]) -> Table:
    rows = []
    for (kind, presented), alike in _grouped(tallies, lambda tally: (tally.kind, tally.presented)).items():
        cases, accusations = sum(tally.cases for tally in alike), sum(tally.accusations for tally in alike)
        chance = float(stats.binomtest(accusations, cases, DEFAULT_LEVEL, alternative="greater").pvalue)
        rows.append(
            {"evidence": kind, "images": presented, "cases": cases, "accusations": accusations, "binomial p": chance}
        )
    note = f"Each case has its own innocent keys, at the level {DEFAULT_LEVEL}. A small binomial p would mean too many."
    return Table("False accusations", note, rows)


def _evasion(played: list[Played]) -> Table:
    rows = [
        {
            "tactic": tactic.label,
            "accuracy lost": statistics.mean(each.accuracy_loss for each in cases),
            "harmful": rate(n < each.harmful for each in cases for n in range(each.tries)),
            "images": images,
            "buyers": buyers,
        }
        | _outcomes(alike)
        for tactic, cases in _grouped(played, lambda each: each.tactic).items()
        for images, findings in (
            (1, [finding for each in cases for finding in each.alone]),
            (tactic.examples, [each.pooled for each in cases]),
        )
        for buyers, alike in _grouped(findings, lambda finding: finding.buyers).items()
    ]
    note = "Harmful images, with found_at. The accuracy lost is against the buyer's own copy, in points."
    return Table("A buyer who adapts", note, rows)


def _leaks(leaks: list[Traced], buyers: int) -> Table:
    rows = [
        {
            "leak": leaked.form + f" {leaked.strength:g}" * bool(leaked.strength),
            "evidence": f"{leaked.probes} probes" if leaked.probes else "file",
            "buyers": buyers,
            "identified": rate(each.identified for each in cases),
            "lowest score": min(each.score for each in cases),
            "innocents named": sum(each.innocent_named for each in cases),
        }
        for leaked, cases in _grouped(leaks, lambda each: each.leaked).items()
    ]
    return Table("Leaked models", "An average counts as identified only if every buyer in it is named.", rows)
