"""Sell a classifier through a running server, attack the downloaded files, and trace the PNGs over HTTP.

python -m benchmarks.through_service --attack hopskipjump [--attack pgd --attack pgd-cut] OPTIONS OF `models add`
"""

import argparse
import statistics
import time
from functools import partial
from pathlib import Path
from typing import Any

import torch

from taggant.demo.buyer import forge
from taggant.evaluation.results import rate
from taggant.inputs.samples import read_samples
from taggant.tracing import torchscript
from taggant.tracing.copies import accuracy, predict

from .bench import bench_for, side_by_side


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__, allow_abbrev=False)
    parser.add_argument("--recipe", default="keyed")
    parser.add_argument("--held-out", type=Path, required=True, help="labelled images to attack")
    parser.add_argument("--attack", action="append", required=True, help="add -cut to remove the tracer first")
    parser.add_argument("--budget", type=int, help="queries an image, or PGD's steps")
    parser.add_argument("--copies", type=int, default=5)
    parser.add_argument("--buyers", type=int, default=0, help="stored keys make up this number")
    parser.add_argument("--examples", type=int, default=12, help="from each copy")
    parser.add_argument(
        "--time-copy", action="store_true", help="compare a copy's size and speed with the bare model's"
    )
    options, model_options = parser.parse_known_args()

    with bench_for(model_options) as bench:
        started = time.perf_counter()
        model, recipe = bench.register(options.recipe)
        print(f"Registering took {time.perf_counter() - started:.0f} s.", flush=True)
        held_out = read_samples(options.held_out, model.spec["size"])
        images, labels = held_out.images, held_out.indices(model.spec["class_names"])
        with bench.serving() as (seller, _):
            copies = [seller.sell(model.id, f"buyer-{number}") for number in range(options.copies)]
            files = list(map(seller.download, copies))
            bench.stock(model, options.buyers, lambda: recipe.draw_secret(images))
            bare = accuracy(recipe.run(images), labels)
            costs = [bare - accuracy(predict(torchscript.load(file), images), labels) for file in files]
            print(
                f"Unmarked: {bare:.2f}% of {len(labels)}. Mean cost: {statistics.mean(costs):.2f} points.", flush=True
            )
            for name in options.attack:
                first, identified, innocents = [], [], 0
                for number, (copy, file) in enumerate(zip(copies, files, strict=True)):
                    own = slice(number, None, len(copies))
                    how = name.removesuffix("-cut"), images[own] / 255, labels[own], options.examples, options.budget
                    for forgery in forge(file, *how, cut=name.endswith("-cut")):
                        case = seller.trace(model.id, [forgery.png], [forgery.true_label])
                        first.append(case["ranking"][0]["copy_id"] == copy["id"])
                        identified.append(copy["buyer_id"] in case["named"])
                        innocents += len(set(case["named"]) - {copy["buyer_id"]})
                print(
                    f"{name}: {len(first)} of {options.examples * len(copies)} fool their copy as PNG; "
                    f"first {rate(first)}, identified {rate(identified)}, innocents named {innocents}",
                    flush=True,
                )
        if options.time_copy:
            compare_with_bare(files[0], torchscript.package(recipe.classifier, images[:2] / 255), images[:8] / 255)


@torch.no_grad()
def compare_with_bare(copy: bytes, bare: bytes, pixels: torch.Tensor) -> None:
    print(f"A copy is {len(copy) / len(bare) - 1:+.1%} in size.")
    models: list[Any] = [torchscript.load(file) for file in (copy, bare)]
    for batch, repeats in ((1, 101), (8, 21)):
        works = [partial(model, pixels[:batch]) for model in (*models, models[0].tracer)]
        marked, plain, tracer = side_by_side(works, repeats)
        print(f"At batch {batch} it takes {marked:.4f} s against {plain:.4f} s: {marked / plain - 1:+.1%}.")
        # The difference of two long times is far less sure than this.
        print(f"Its tracer alone takes {tracer / plain:.1%} of that.")


if __name__ == "__main__":
    main()
