"""Time every path through HTTP and the command line, beside its baseline. Needs Linux and curl.

python -m benchmarks.speed [--keys 1000 10000 100000] OPTIONS OF `taggant models add`
"""

import argparse
import itertools
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

import httpx
import torch
from sqlalchemy import update

from taggant.demo.local import Client, free_port, wait_for
from taggant.inputs.images import png_of
from taggant.service.selling.loaded import samples_of
from taggant.store.tables import Copy, Model

from .bench import Bench, bench_for, megabytes, seconds, side_by_side

PAPER_BUYERS = 200
COMPARED_KEYS = 10_000
DOWNLOADS, DOWNLOAD_BYTES = 20, 100_000_000
STATIC_SERVER = """
import sys, uvicorn, starlette.staticfiles as s
uvicorn.run(s.StaticFiles(directory=sys.argv[1]), port=int(sys.argv[2]), log_level="error")
"""
CURL = ["curl", "-fsS", "--noproxy", "*", "-o", os.devnull]
names = (f"buyer-{number}" for number in itertools.count())


def compared(what: str, ours: float, baseline: float) -> str:
    return f"{what}: {ours:.3f} s, baseline {baseline:.3f} s, {baseline / ours:.2f} times as fast"


class Speed:
    def __init__(self, bench: Bench) -> None:
        self.bench = bench
        (self.keyed, self.keyed_recipe), (self.paper, paper_recipe) = map(bench.register, ("keyed", "paper"))
        images, labels = samples_of(bench.site, self.keyed)
        # Under a wrong label any image is a mistake, and so takes the path that real evidence takes.
        self.few, self.pixels, self.label = images[:4], images[:1] / 255, int(labels[0] == 0)
        self.suspect = bench.folder / "suspect.png"
        self.suspect.write_bytes(png_of(self.pixels[0]))
        self.secrets = [paper_recipe.untrained_secret(self.few) for _ in range(PAPER_BUYERS)]
        self.tracers = [paper_recipe.build(secret).tracer for secret in self.secrets]

    @torch.no_grad()
    def plain_loop(self, buyers: int) -> float:
        """It goes round the same 200 tracers, which favours it."""
        outputs = (tracer(self.pixels)[0] for tracer in itertools.islice(itertools.cycle(self.tracers), buyers))
        return max(float(output[1] - output[0]) for output in outputs)

    def over_http(self, seller: Client, model: Model) -> Callable[[], object]:
        return partial(seller.trace, model.id, [self.suspect.read_bytes()], [self.label])

    def by_command(self, model: Model) -> float:
        return seconds(lambda: self.bench.run("trace", model.id, self.suspect, "--true-label", f"#{self.label}"))

    def commands(self) -> Iterator[str]:
        for command in ("--help", "models list", "buyers list"):
            yield f"taggant {command}: {seconds(partial(self.bench.run, *command.split()), 7):.3f} s"

    def orders(self) -> Iterator[str]:
        def by_command(model: Model) -> float:
            self.bench.run("buyers", "add", name := next(names))
            return seconds(lambda: self.bench.run("issue", model.id, name))

        with self.bench.serving() as (seller, _):
            seller.sell(self.keyed.id, next(names))
            keyed = seconds(lambda: seller.sell(self.keyed.id, next(names)), 5)
            yield compared("Order to copy, HTTP", keyed, seconds(lambda: seller.sell(self.paper.id, next(names))))
            yield compared("Order to copy, command", by_command(self.keyed), by_command(self.paper))

    def paper_traces(self) -> Iterator[str]:
        self.bench.stock(self.paper, PAPER_BUYERS, self.secrets.copy().pop)
        with self.bench.serving() as (seller, _):
            ours, loop = side_by_side([self.over_http(seller, self.paper), partial(self.plain_loop, PAPER_BUYERS)], 15)
        yield compared(f"Trace among {PAPER_BUYERS} paper buyers, HTTP", ours, loop)
        yield compared(f"Trace among {PAPER_BUYERS} paper buyers, command", self.by_command(self.paper), loop)

    def keyed_traces(self, counts: list[int]) -> Iterator[str]:
        for count in counts:
            self.bench.stock(self.keyed, count, lambda: self.keyed_recipe.draw_secret(self.few))
            with self.bench.serving() as (seller, server):
                trace = self.over_http(seller, self.keyed)
                first, warm = seconds(trace), seconds(trace, 11)
                peak, own = (megabytes(server.pid, measure) for measure in ("VmHWM", "RssAnon"))
            command = self.by_command(self.keyed)
            yield (
                f"Trace among {count} keys: first {first:.3f} s, warm {warm:.3f} s, command {command:.3f} s, "
                f"server {peak:.0f} MB at most, {own:.0f} MB not pageable"
            )
            if count == COMPARED_KEYS:
                loop = seconds(partial(self.plain_loop, count))
                yield compared(f"Trace among {count} keys, HTTP", warm, loop)
                yield compared(f"Trace among {count} keys, command", command, loop)

    def downloads(self) -> Iterator[str]:
        def fetch(url: str, token: str = "") -> None:
            command = [*CURL, "-H", f"Authorization: Bearer {token}", url]
            clients = [subprocess.Popen(command) for _ in range(DOWNLOADS)]
            if sum(client.wait() != 0 for client in clients):
                raise RuntimeError("a download failed")

        with self.bench.serving() as (seller, server):
            copy, site, port = seller.sell(self.keyed.id, next(names)), self.bench.site, free_port()
            digest = site.files.put(os.urandom(DOWNLOAD_BYTES))
            with site.writing() as session:
                session.execute(update(Copy).filter_by(id=copy["id"]).values(sha256=digest, size=DOWNLOAD_BYTES))
            static = subprocess.Popen([sys.executable, "-c", STATIC_SERVER, site.files.path(digest).parent, str(port)])
            plain = f"http://127.0.0.1:{port}/{digest}"
            try:
                wait_for(lambda: not subprocess.run([*CURL, "-I", "--no-show-error", plain]).returncode)
                before = megabytes(server.pid, "VmHWM")
                ours = partial(fetch, f"{seller.url}/v1/copies/{copy['id']}/download", copy["token"])
                times = side_by_side([ours, partial(fetch, plain)], 3)
            finally:
                static.terminate()
            grown = megabytes(server.pid, "VmHWM") - before
            yield compared(f"{DOWNLOADS} downloads of 100 MB", *times) + f"; the server grew by {grown:.0f} MB"

    def under_load(self) -> Iterator[str]:
        with self.bench.serving() as (seller, _), ThreadPoolExecutor(6) as pool:
            copy, trace = seller.sell(self.keyed.id, next(names)), self.over_http(seller, self.keyed)
            trace()
            busy: list[Future[Any]] = [pool.submit(seller.sell, self.keyed.id, next(names)) for _ in range(2)]
            busy += [pool.submit(trace) for _ in range(20)]
            checks, downloads = [], []
            with httpx.Client(trust_env=False) as monitor:
                while not all(job.done() for job in busy):
                    checks.append(seconds(lambda: monitor.get(f"{seller.url}/healthz").raise_for_status()))
                    downloads.append(seconds(lambda: seller.download(copy)))
            for job in busy:
                job.result()
        slowest = f"health {max(checks):.3f} s, download {max(downloads):.3f} s"
        yield f"Beside traces and builds, the slowest of {len(checks)}: {slowest}"


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__, allow_abbrev=False)
    parser.add_argument("--keys", type=int, nargs="+", default=[1000, COMPARED_KEYS, 100_000])
    parser.add_argument("--only", nargs="+", metavar="PART", help="commands, orders, paper, keyed, downloads or load")
    own, model_options = parser.parse_known_args()
    with bench_for(model_options) as bench:
        speed = Speed(bench)
        parts = {
            "commands": speed.commands(),
            "orders": speed.orders(),
            "downloads": speed.downloads(),
            "paper": speed.paper_traces(),
            "keyed": speed.keyed_traces(sorted(own.keys)),
            "load": speed.under_load(),
        }
        for part in own.only or parts:
            for line in parts[part]:
                print(line, flush=True)


if __name__ == "__main__":
    main()
