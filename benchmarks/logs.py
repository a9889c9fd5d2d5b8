"""Time the scan of an unlabelled log beside the bare classifier labelling it. Needs Linux.

python -m benchmarks.logs [--images 10000] [--buyers 1000] OPTIONS OF `taggant models add`
"""

import argparse
import io
import os
import subprocess
import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor
from torchvision.transforms.functional import pil_to_tensor

from taggant.demo.buyer import forge
from taggant.demo.local import COMMAND, Client
from taggant.inputs.images import png_of
from taggant.service.selling.loaded import samples_of
from taggant.tracing.copies import as_pixels

from .bench import Bench, bench_for, megabytes, seconds

ATTACKS = 20
VICTIM = "victim"


class Logs:
    def __init__(self, bench: Bench, length: int) -> None:
        self.bench, self.length = bench, length
        self.model, self.recipe = bench.register("keyed")
        images, self.labels = samples_of(bench.site, self.model)
        self.images = as_pixels(images)

    def write(self, copy: bytes, number: int) -> Path:
        """Its attacks are new to the model. There are fewer samples than images, so each round of them is shifted."""
        start = number * len(self.images) // 2
        files = [each.png for each in forge(copy, "pgd", self.images[start:], self.labels[start:], ATTACKS)]
        for place in range(self.length - len(files)):
            turn, index = divmod(place, len(self.images))
            files.append(png_of(self.images[index].roll((2 * number + 1, 2 * turn), (1, 2))))
        with zipfile.ZipFile(path := self.bench.folder / f"log-{number}.zip", "w") as archive:
            for place, file in enumerate(files):
                archive.writestr(f"{place}.png", file)
        return path

    def beside_the_classifier(self, log: Path, scan: float) -> str:
        def read() -> Tensor:
            with zipfile.ZipFile(log) as archive:
                files = map(archive.read, archive.namelist())
                return torch.stack([pil_to_tensor(Image.open(io.BytesIO(file))) for file in files])

        labelling, reading = seconds(partial(self.recipe.run, read()), 3), seconds(read, 3)
        return (
            f"{scan:.1f} s; the classifier takes {labelling:.2f} s ({scan / labelling:.1f} times), "
            f"and {labelling + reading:.2f} s with reading the files ({scan / (labelling + reading):.1f} times)"
        )

    def over_http(self, seller: Client, server: int, log: Path) -> str:
        def scan() -> None:
            upload = {"files": {"image": log.read_bytes()}, "data": {"found_at": VICTIM}}
            opened = seller.call("POST", f"/v1/models/{self.model.id}/traces", **upload)
            case.update(seller.finished(f"/v1/traces/{opened['id']}"))

        tasks, case = Path(f"/proc/{server}/task").glob("*/children"), dict[str, object]()
        processes = [server, *(int(pid) for task in tasks for pid in task.read_text().split())]
        for pid in processes:
            # Forgets the peak so far.
            Path(f"/proc/{pid}/clear_refs").write_text("5")
        before, taken = sum(megabytes(pid, "VmRSS") for pid in processes), seconds(scan)
        grown = sum(megabytes(pid, "VmHWM") for pid in processes) - before
        return f"HTTP, {case['verdict']}: {self.beside_the_classifier(log, taken)}; {grown:.0f} MB more"

    def by_command(self, log: Path) -> str:
        def trace(evidence: Path) -> None:
            command = [*COMMAND, "trace", self.model.id, str(evidence), "--found-at", VICTIM]
            with subprocess.Popen(command, env=self.bench.environment, stdout=subprocess.DEVNULL) as process:
                _, status, usage = os.wait4(process.pid, 0)
            if status:
                raise RuntimeError("the trace failed")
            peaks.append(usage.ru_maxrss * 1024 / 1e6)

        (one := self.bench.folder / "one.png").write_bytes(png_of(self.images[0]))
        peaks: list[float] = []
        trace(one)
        taken = seconds(partial(trace, log))
        return f"Command: {self.beside_the_classifier(log, taken)}; {peaks[1] - peaks[0]:.0f} MB more than one image"

    def measure(self, buyers: int) -> Iterator[str]:
        with self.bench.serving() as (seller, server):
            copy = seller.download(seller.sell(self.model.id, "source"))
            seller.sell(self.model.id, VICTIM)
            self.bench.stock(self.model, buyers, lambda: self.recipe.draw_secret(self.images[:4]))
            yield self.over_http(seller, server.pid, self.write(copy, 0))
        yield self.by_command(self.write(copy, 1))


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__, allow_abbrev=False)
    parser.add_argument("--images", type=int, default=10_000)
    parser.add_argument("--buyers", type=int, default=1000)
    own, model_options = parser.parse_known_args()
    with bench_for(model_options) as bench:
        for line in Logs(bench, own.images).measure(own.buyers):
            print(line, flush=True)


if __name__ == "__main__":
    main()
