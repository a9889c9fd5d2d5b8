"""Run an evaluation on every core, or on the GPU. Whatever is already in its folder is not made again."""

import multiprocessing
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from threadpoolctl import threadpool_limits

from taggant.errors import InvalidInput
from taggant.offers import Offer
from taggant.progress import Stages
from taggant.tracing.devices import chosen_device

from .attacking import make_group
from .casework import try_log, try_pooling, try_readings
from .experiments import CASEWORK, GROUP, LABEL_ONLY, Experiments, Leaked
from .fidelity import measure_copy
from .innocence import innocence_jobs, try_innocents
from .leaking import make_stock, play_leaks, try_innocent_leaks
from .results import Results, collect
from .tactics import play_tactic
from .trials import trace_group
from .workspace import Workspace

# What a step along a gradient costs in queries, for the estimate of the time left.
GRADIENT_STEP = 20

# A function of a workspace, its other arguments, and its rough cost.
Job = tuple[Callable[..., Any], tuple[Any, ...], float]


def run_evaluation(folder: Path, experiments: Experiments, stages: Stages, processes: int | None = None) -> Results:
    workspace = Workspace(folder)
    _check(experiments, workspace.recipe.offer)
    groups = [(scenario, group) for scenario in experiments.scenarios() for group in scenario.groups]
    traced = [(scenario, group) for scenario, group in groups if scenario.target != "bare"]
    innocence = innocence_jobs(workspace, experiments)
    stocks = {name: experiments.casework(name) for name in CASEWORK}
    groups += [(scenario, group) for some in stocks.values() for scenario in some for group in scenario.groups]
    groups = list(
        {workspace.group_path(*each, experiments.sources, experiments.copies): each for each in groups}.values()
    )
    casework: list[Job] = [
        (function, (experiments, scenario, case), cost)
        for function, scenarios, cost in ((try_pooling, stocks["pooling"], 1), (try_log, stocks["logs"], 8))
        for scenario in scenarios
        for case in range(experiments.cases)
    ]
    if "readings" in experiments.names:
        casework += [(try_readings, (experiments, group), 3) for group in range(-(-experiments.examples // GROUP))]
    # One source's cases run together, since shedding its marks can mean training.
    cases = sorted(range(experiments.cases), key=lambda case: case % experiments.sources)
    adapting: list[Job] = [
        (play_tactic, (experiments, tactic, case), tactic.examples)
        for tactic in experiments.adapting()
        for case in cases
    ]
    leaked: dict[tuple[str, float], list[Leaked]] = {}
    for each in experiments.leaked() if "leaks" in experiments.names else ():
        leaked.setdefault((each.form, each.strength), []).append(each)
    leaking: list[Job] = [
        (play_leaks, (experiments, alike, case), 1) for alike in leaked.values() for case in range(experiments.cases)
    ]
    with _executor(processes) as executor:

        def stage(title: str, jobs: Sequence[Job]) -> list[Any]:
            costs = {executor.submit(_work, folder, function, *args): cost for function, args, cost in jobs}
            progress, done, total = stages(title), 0.0, sum(costs.values())
            for future in as_completed(costs):
                future.result()
                done += costs[future]
                progress(done / total)
            progress(1)
            return [future.result() for future in costs]

        indices = range(experiments.copies)
        stage("Making copies", [(Workspace.make_copy, (i,), 1) for i in indices if not workspace.copy_path(i).exists()])
        attacks: list[Job] = [
            (
                make_group,
                (experiments, scenario, group),
                scenario.budget * (1 if scenario.attack in LABEL_ONLY else GRADIENT_STEP),
            )
            for scenario, group in groups
            if not workspace.group_path(scenario, group, experiments.sources, experiments.copies).exists()
        ]
        stage("Attacking", attacks)
        fidelity = stage("Measuring accuracy", [(measure_copy, (index,), 1) for index in indices])
        trials = stage("Tracing", [(trace_group, (experiments, *each), 1) for each in traced])
        outcomes = stage("Working cases", casework)
        played = stage("Adapting", adapting)
        if {"leaks", "innocent-leaks"} & set(experiments.names) and experiments.most_probes:
            stage("Making probes", [(make_stock, (experiments.most_probes,), 1)])
        leaks = stage("Tracing leaks", leaking)
        innocents: list[Job] = [(try_innocents, (experiments, *each), 1) for each in innocence]
        innocents += [(try_innocent_leaks, (experiments,), 1)] if "innocent-leaks" in experiments.names else []
        tallies = stage("Trying innocent buyers", innocents)

    by_scenario: dict[Any, list[Any]] = {}
    for (scenario, _), alike in zip(traced, trials, strict=True):
        by_scenario.setdefault(scenario, []).extend(alike)
    found = [*chain(*outcomes)], played, [*chain(*leaks)], [*chain(*tallies)]
    return collect(workspace, experiments, fidelity, by_scenario, *found)


def _check(experiments: Experiments, offer: Offer) -> None:
    if min(experiments.buyers) < 2 or ("collusion" in experiments.names and max(experiments.buyers) < 3):
        raise InvalidInput("a line-up needs at least one innocent buyer")
    if offer.trains_secrets and max(experiments.pooled_buyers, *experiments.buyers) >= experiments.copies:
        raise InvalidInput(f"under `{offer.name}` each buyer and the victim need a copy, so ask for more copies")
    averaged = [each.strength for each in experiments.leaked() if each.form == "average"]
    most = min(experiments.copies, max(experiments.buyers) - 1)
    if "leaks" in experiments.names and not all(1 <= count <= most for count in averaged):
        raise InvalidInput(f"with so many copies and buyers, an average can be of 1 to {most} copies")
    needs = dict.fromkeys((*CASEWORK, "readings", "evasion", "leaks", "innocent-leaks"), offer.has_p_values)
    needs |= {"untrained": offer.trains_secrets}
    for name, applies in needs.items():
        if name in experiments.names and not applies:
            raise InvalidInput(f"the experiment {name} does not apply to the recipe `{offer.name}`")


@contextmanager
def _executor(processes: int | None) -> Iterator[Executor]:
    # One process keeps a GPU busy. On CPUs, processes of one thread beat one process of many.
    processes = processes or (1 if chosen_device().type == "cuda" else os.cpu_count() or 1)
    executor = (
        ThreadPoolExecutor(1)
        if processes == 1
        else ProcessPoolExecutor(processes, multiprocessing.get_context("spawn"), _use_one_thread)
    )
    try:
        yield executor
    finally:
        executor.shutdown(cancel_futures=True)
        _open.cache_clear()


def _use_one_thread() -> None:
    torch.set_num_threads(1)
    threadpool_limits(1)


@lru_cache(maxsize=1)
def _open(folder: Path) -> Workspace:
    return Workspace(folder)


def _work(folder: Path, function: Callable[..., Any], *args: Any) -> Any:
    return function(_open(folder), *args)
