"""Show what limits orders and log scans on a scaled-out deployment. Needs Linux.

python -m benchmarks.scaling --database URL --broker URL --storage URL [--workers 4] OPTIONS OF `taggant models add`

The database and the bucket must be throwaway ones, on servers of this machine.
"""

import argparse
import io
import json
import os
import subprocess
import threading
import time
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import psycopg
from torch import Tensor

from taggant.demo.local import COMMAND, Client
from taggant.inputs.images import png_of
from taggant.inputs.samples import read_samples

from .bench import Bench, bench_for, order

COPIES, LOG_IMAGES = 100, 1500
SAMPLING_SECONDS = 0.05


def watched(what: str, work: Callable[[], object], database: str) -> str:
    """Writers take turns at one lock, so the share of the time that it is held bounds how far this can grow."""

    def ticks() -> tuple[int, int]:
        user, nice, system, idle, waiting, *rest = map(int, Path("/proc/stat").read_text().split("\n")[0].split()[1:8])
        return user + nice + system + sum(rest), idle + waiting

    def sample() -> None:
        with psycopg.connect(database, autocommit=True) as connection:
            while not ended.wait(SAMPLING_SECONDS):
                locks = connection.execute("SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND granted")
                held.append(bool(locks.fetchall()))

    held, ended = list[bool](), threading.Event()
    threading.Thread(target=sample).start()
    before, started = ticks(), time.perf_counter()
    try:
        work()
    finally:
        ended.set()
    busy, idle = (now - then for now, then in zip(ticks(), before, strict=True))
    return (
        f"{what}: {time.perf_counter() - started:.1f} s, with {busy / (busy + idle):.0%} of {os.cpu_count()} cores "
        f"busy and the write lock held in {sum(held)} of {len(held)} samples"
    )


def scan(seller: Client, model_id: str, logs: list[bytes]) -> None:
    for case in [seller.call("POST", f"/v1/models/{model_id}/traces", files={"image": log}) for log in logs]:
        seller.finished(f"/v1/traces/{case['id']}")


def log_of(images: Tensor, shift: int) -> bytes:
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for number in range(LOG_IMAGES):
            archive.writestr(f"{number}.png", png_of(images[number % len(images)].roll(shift, 2) / 255))
    return file.getvalue()


def measure(bench: Bench, database: str, workers: int) -> Iterator[str]:
    with ExitStack() as running:
        for number in range(workers):
            own = bench.environment | {"TAGGANT_HOME": str(bench.folder / f"worker-{number}"), "OMP_NUM_THREADS": "1"}
            worker = running.enter_context(subprocess.Popen([*COMMAND, "worker"], env=own, stderr=subprocess.DEVNULL))
            running.callback(worker.terminate)
        seller, _ = running.enter_context(bench.serving())
        model = json.loads(bench.run("models", "add", "scaled", *bench.model_options, "--json"))
        samples = Path(bench.model_options[bench.model_options.index("--samples") + 1])
        logs = [log_of(read_samples(samples, model["spec"]["size"]).images, 3 * shift) for shift in range(workers)]
        order(seller, model["id"], 4 * workers)
        yield watched(f"{COPIES} copies", partial(order, seller, model["id"], COPIES), database)
        yield watched(f"{workers} logs of {LOG_IMAGES} images", partial(scan, seller, model["id"], logs), database)


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__, allow_abbrev=False)
    for name in ("database", "broker", "storage"):
        parser.add_argument(f"--{name}", required=True, metavar="URL")
    parser.add_argument("--workers", type=int, default=4)
    own, model_options = parser.parse_known_args()
    with bench_for(model_options) as bench:
        bench.environment |= {
            f"TAGGANT_{name.upper()}_URL": vars(own)[name] for name in ("database", "broker", "storage")
        }
        for line in measure(bench, own.database, own.workers):
            print(line, flush=True)


if __name__ == "__main__":
    main()
