"""Time the tracing of a leaked model through HTTP, the command and Python, beside its baselines.

python -m benchmarks.leaks [--buyers 1000] [--probes 1000] OPTIONS OF `taggant models add`
"""

import argparse
import io
import json
import zipfile
from collections.abc import Iterator
from functools import partial
from typing import Any

import safetensors.torch
import torch

from taggant.inputs.images import decode_image
from taggant.inputs.leaked import tensors_in
from taggant.service.investigating.line_up import line_up_of
from taggant.service.selling.loaded import samples_of
from taggant.tracing import make_probes, torchscript, trace_leak
from taggant.tracing.copies import as_pixels, batches, predict
from taggant.tracing.recipe import secret_at

from .bench import Bench, bench_for, seconds

REBUILT = 10


def measure(bench: Bench, buyers: int, count: int) -> Iterator[str]:
    model, recipe = bench.register("keyed")
    images, found, sheet = samples_of(bench.site, model)[0], bench.folder / "found", bench.folder / "answers.csv"
    with bench.serving() as (seller, _):
        copy = torchscript.load(seller.download(seller.sell(model.id, "source")))
        found.write_bytes(safetensors.torch.save({name: each.clone() for name, each in copy.state_dict().items()}))
        bench.stock(model, buyers, lambda: recipe.draw_secret(images[:4]))
        keyring, cases, made = line_up_of(bench.site, model).keyring, list[Any](), list[torch.Tensor]()

        def post(path: str, **request: Any) -> None:
            cases.append(seller.finished(f"/v1/traces/{seller.call('POST', path, **request)['id']}"))

        def command(*arguments: object) -> None:
            cases.append(json.loads(bench.run("leaks", *arguments, "--json")))

        def row(what: str, baseline: str, http: float, by_command: float, python: float) -> str:
            verdicts = "/".join(each["verdict"] for each in cases[-2:])
            return (
                f"{what}, {verdicts}: HTTP {http:.2f} s, command {by_command:.2f} s, Python {python:.2f} s; {baseline}"
            )

        def rebuild() -> None:
            for buyer in range(REBUILT):
                built = recipe.build(secret_at(keyring, buyer)).classifier.parameters()
                sum(map(torch.dist, built, copy.parameters()))

        yield row(
            "A file",
            f"building and comparing every copy would take {seconds(rebuild) * buyers / REBUILT:.1f} s",
            seconds(partial(post, f"/v1/models/{model.id}/leaks", files={"file": found.read_bytes()}), 3),
            seconds(partial(command, "file", model.id, found)),
            seconds(lambda: trace_leak(recipe, recipe.clue_in_weights(tensors_in(found.read_bytes(), "")), keyring), 3),
        )
        times = [
            seconds(partial(post, f"/v1/models/{model.id}/probes", data={"count": count})),
            seconds(partial(command, "probes", model.id, "--count", count, "--output", bench.folder / "probes")),
            seconds(lambda: made.append(make_probes(recipe, images, count))),
        ]
        labelling = seconds(lambda: made.append(predict(copy, made[0]).argmax(1)))
        yield row(f"Making {count} probes", f"one copy labels them in {labelling:.2f} s", *times)

        def answered(case: dict[str, Any]) -> str:
            archive = zipfile.ZipFile(io.BytesIO(seller.call("GET", f"/v1/traces/{case['id']}/probes")))
            probes = torch.stack([decode_image(archive.read(name), name) for name in archive.namelist()])
            rows = map("{},#{}".format, archive.namelist(), predict(copy, probes).argmax(1).tolist())
            sheet.write_text("\n".join(["file,label", *rows]))
            return str(case["id"])

        over_http, by_command = cases[-2:]
        yield row(
            f"Tracing {count} answers",
            f"asking every copy would take {labelling * buyers:.0f} s",
            seconds(partial(post, f"/v1/traces/{answered(over_http)}/answers", files={"answers": sheet.read_bytes()})),
            seconds(partial(command, "answers", answered(by_command), sheet)),
            seconds(
                lambda: trace_leak(
                    recipe, recipe.read_probes(map(as_pixels, batches(made[0]))).clue_in(made[1]), keyring
                )
            ),
        )


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__, allow_abbrev=False)
    parser.add_argument("--buyers", type=int, default=1000)
    parser.add_argument("--probes", type=int, default=1000)
    own, model_options = parser.parse_known_args()
    with bench_for(model_options) as bench:
        for line in measure(bench, own.buyers, own.probes):
            print(line, flush=True)


if __name__ == "__main__":
    main()
