"""An evaluation as JSON, and as one HTML file with its plots and examples inside."""

import dataclasses
import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from taggant.files import write_whole
from taggant.inputs.images import data_url, png_of
from taggant.text import shown
from taggant.tracing.copies import as_pixels

from .experiments import Experiments
from .results import Results
from .trials import load_group
from .workspace import Workspace

GALLERY_EXAMPLES = 3
MAGNIFICATION = 10


def write_reports(folder: Path, experiments: Experiments, results: Results) -> None:
    write_whole(folder / "results.json", as_json(results).encode())
    plots = {}
    for name, figure in _plots(results):
        file = io.BytesIO()
        figure.savefig(file, format="png", dpi=90)
        plots[name] = data_url(file.getvalue())
        write_whole(folder / "plots" / f"{name}.png", file.getvalue())
    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__), autoescape=True)
    page = templates.get_template("report.html").render(
        results=results,
        plots=plots,
        gallery=list(_gallery(Workspace(folder), experiments)),
        shown=shown,
        times=MAGNIFICATION,
    )
    write_whole(folder / "report.html", page.encode())


def as_json(results: Results) -> str:
    return json.dumps(dataclasses.asdict(results), indent=1)


def _plots(results: Results) -> Iterator[tuple[str, Figure]]:
    figure = Figure((5.5, 3.2), layout="constrained")
    rows = results.tables["accuracy_by_alpha"].rows
    axes = figure.add_subplot(xlabel="alpha", ylabel="accuracy, %")
    axes.plot([row["alpha"] for row in rows], [row["accuracy"] for row in rows], "o-")
    yield "accuracy_by_alpha", figure

    if "buyers" in results.tables:
        figure = Figure((6.5, 3.6), layout="constrained")
        axes = figure.add_subplot(xlabel="buyers", ylabel="ranked first, %", title="measured, and estimated (dashed)")
        for attack in dict.fromkeys(row["attack"] for row in results.tables["buyers"].rows):
            rows = [row for row in results.tables["buyers"].rows if row["attack"] == attack]
            buyers = [row["buyers"] for row in rows]
            (line,) = axes.plot(buyers, [row["measured"].percent for row in rows], "o-", label=attack)
            axes.plot(buyers, [row["estimated %"] for row in rows], "--", color=line.get_color())
        axes.legend()
        yield "buyers", figure

    if results.dols:
        lines = -(-len(results.dols) // 4)
        figure = Figure((11, 2.1 * lines), layout="constrained")
        for place, (label, sides) in enumerate(results.dols.items(), 1):
            axes = figure.add_subplot(lines, 4, place, title=label, xlabel="DOL", yticks=[])
            for side, values in sides.items():
                axes.hist(values or [0], bins=40, range=(-2, 2), density=True, alpha=0.6, label=side)
        figure.axes[0].legend()
        yield "tracing", figure


def _gallery(workspace: Workspace, experiments: Experiments) -> Iterator[dict[str, Any]]:
    for scenario in experiments.scenarios():
        if scenario.is_side:
            continue
        kept = load_group(workspace, experiments, scenario, 0)
        for index in kept["saved.reached"].nonzero().flatten()[:GALLERY_EXAMPLES]:
            original, saved = as_pixels(kept["originals"][index]), as_pixels(kept["saved"][index])
            yield {
                "caption": f"{scenario.label}: {workspace.spec.class_names[kept['labels'][index]]}",
                "images": [
                    data_url(png_of(image)) for image in (original, saved, 0.5 + MAGNIFICATION * (saved - original))
                ],
            }
