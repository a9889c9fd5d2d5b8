"""Real photographs and classifiers, which lie beside the checkout and are not part of it."""

from pathlib import Path

import pytest

from benchmarks.prepare_inputs import prepare

SHARED = Path(__file__).parents[2] / "shared"
pytestmark = pytest.mark.skipif(not (SHARED / "models").is_dir(), reason="../shared is not there")


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    prepare(SHARED, folder := tmp_path_factory.mktemp("inputs"))
    return folder


@pytest.mark.parametrize("task", ["cifar10", pytest.param("gtsrb", marks=pytest.mark.slow)])
def test_attacks_are_traced_among_1000_whether_or_not_the_buyer_adapts(task, inputs, taggant, tmp_path):
    command = ["evaluate", "--file", inputs / f"{task}.pt", "--samples", inputs / f"{task}-seller.npz", "--json"]
    command += ["--output", tmp_path / "run", "--attack", "pgd", "--experiment", "tracing", "--examples", 20]
    command += ["--attack", "mi-di-ti", "--experiment", "evasion", "--cases", 1, "--tactic", "mi-di-ti,filter=0.01,60"]
    tables = taggant(*command, "--copies", 4, "--buyers", 1000, "--pooled-buyers", 1000)["tables"]
    assert tables["accuracy"]["rows"][0]["mean cost"] < 0.6
    saved = [row for row in tables["tracing"]["rows"] if row["evidence"] == "saved" and "pgd" in row["attack"]]
    assert len(saved) == 2 and all(row["ranked first"]["percent"] >= 80 for row in saved)
    assert tables["evasion"]["rows"][-1]["identified"]["hits"] == 1
    assert not any(row["innocents named"] for name in ("tracing", "evasion") for row in tables[name]["rows"])
