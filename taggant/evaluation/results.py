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

from .cases import POOLED, Case, load_group
from .fidelity import ALPHAS, SENSOR_NOISE, Fidelity
from .forms import FORMS
from .innocence import BUYERS, Tally
from .plan import EVASIONS, Plan, Scenario
from .study import Study, Tensors, joined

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
    study: Study,
    plan: Plan,
    fidelity: list[Fidelity],
    cases: dict[Scenario, list[Case]],
    tallies: list[Tally],
) -> Results:
    kept = {s: joined([load_group(study, plan, s, group) for group in s.groups]) for s in plan.scenarios()}
    on_copies = {
        s: [c for c in found if c.dols and c.buyers == max(plan.buyers)]
        for s, found in cases.items()
        if s.target == "copy"
    }
    main = {scenario: found for scenario, found in on_copies.items() if found and not scenario.is_side}
    tables = {
        "accuracy": _accuracy(study, fidelity),
        "accuracy_by_alpha": _accuracy_by_alpha(study, fidelity),
        "attacks": _attacks({s: examples for s, examples in kept.items() if s.target not in EVASIONS}),
        "tracing": _tracing({s: found for s, found in cases.items() if s.target not in EVASIONS}),
        "buyers": _buyers(main, study.random("monte carlo")),
        "transfer": _transfer(main),
        "false_accusations": _false_accusations(tallies),
        "evasion": _evasion({s: found for s, found in cases.items() if s.target in EVASIONS}, kept, max(plan.buyers)),
    }
    hardware = (
        torch.cuda.get_device_name() if torch.cuda.is_available() else f"{os.cpu_count()} {platform.machine()} cores"
    )
    setup = {
        "recipe": study.recipe.name,
        "alpha": study.recipe.alpha,
        "seed": study.seed,
        "fitting samples": len(study.fit_labels),
        "held-out samples": len(study.labels),
        "hardware": hardware,
        "plan": plan.model_dump(),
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


def _accuracy(study: Study, fidelity: Sequence[Fidelity]) -> Table:
    row = {
        "unmarked": rate((study.bare_scores.argmax(1) == study.labels).tolist()),
        "copies": len(fidelity),
        "mean cost": statistics.mean(each.cost for each in fidelity),
        "worst cost": max(each.cost for each in fidelity),
        "mean cost on noisy images": statistics.mean(each.cost_under_noise for each in fidelity),
    }
    return Table(
        "Accuracy",
        f"Costs are in points. Noisy images have Gaussian noise of deviation {SENSOR_NOISE}.",
        [row],
    )


def _accuracy_by_alpha(study: Study, fidelity: Sequence[Fidelity]) -> Table:
    costs = np.mean([each.cost_by_alpha for each in fidelity], 0).round(6).tolist()
    bare = study.accuracy_of(study.bare_scores)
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


def _outcomes(cases: Sequence[Case]) -> Row:
    return {
        "ranked first": rate(case.first for case in cases),
        "identified": rate(case.identified for case in cases),
        "innocents named": sum(case.innocent_named for case in cases),
    }


def _tracing(cases: dict[Scenario, list[Case]]) -> Table:
    rows = [
        {"attack": scenario.label, "evidence": form, "buyers": buyers} | _outcomes(alike)
        for scenario, found in cases.items()
        for (form, buyers), alike in _grouped(found, lambda case: (case.form, case.buyers)).items()
    ]
    note = "Of the examples that reached each form. The victim is set aside unless the row says otherwise."
    return Table("Tracing", note, rows)


def _buyers(main: dict[Scenario, list[Case]], random: np.random.Generator) -> Table:
    rows = []
    for scenario, cases in main.items():
        dols = np.array([case.dols for case in cases])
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


def _transfer(main: dict[Scenario, list[Case]]) -> Table:
    rows = [
        {
            "attack": scenario.label,
            "buyers": cases[0].buyers,
            "fool the victim as saved": rate(case.transfers for case in cases),
            "first if so": rate(case.first for case in cases if case.transfers),
            "first if not": rate(case.first for case in cases if not case.transfers),
        }
        for scenario, cases in main.items()
    ]
    return Table("Transferable and non-transferable examples", "Saved images, not pushed toward the victim.", rows)


def _false_accusations(tallies: list[Tally]) -> Table:
    rows = []
    for (kind, pooled), alike in _grouped(tallies, lambda tally: (tally.kind, tally.pooled)).items():
        cases, accusations = sum(tally.cases for tally in alike), sum(tally.accusations for tally in alike)
        victims = [tally.victim_p for tally in alike if tally.victim_p is not None]
        rows.append(
            {
                "evidence": kind,
                "images": "pooled" if pooled else "single",
                "cases": cases,
                "accusations": accusations,
                "binomial p": float(stats.binomtest(accusations, cases, DEFAULT_LEVEL, alternative="greater").pvalue),
                "victims": len(victims) or None,
                "least victim p": min(victims, default=None),
            }
        )
    note = f"{BUYERS} innocent buyers a case, at the level {DEFAULT_LEVEL}. A small binomial p would mean too many."
    return Table("False accusations", note, rows)


def _evasion(cases: dict[Scenario, list[Case]], kept: dict[Scenario, Tensors], buyers: int) -> Table:
    rows = [
        {
            "method": scenario.target,
            "strength": scenario.strength,
            "accuracy lost": kept[scenario]["accuracy_loss"].mean().item(),
            "harmful": rate(kept[scenario]["harmful.reached"].tolist()),
        }
        | _outcomes([case for case in found if (case.form, case.buyers) == ("harmful", buyers)])
        | {
            "ten pooled, identified": rate(case.identified for case in found if case.form == POOLED),
            "innocents named": sum(case.innocent_named for case in found),
        }
        for scenario, found in cases.items()
    ]
    return Table("Shedding the marks", f"PGD with the tracer cut off; one harmful image among {buyers} buyers.", rows)
