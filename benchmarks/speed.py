"""Time every path through HTTP, the command line and Python, beside its baseline. Needs Linux and curl.

python -m benchmarks.speed [--keys 1000 10000 100000] OPTIONS OF `taggant models add`
"""

import argparse
import itertools
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

import httpx
import torch
from sqlalchemy import update

from taggant.demo.buyer import Forgery, forge
from taggant.demo.local import Client, free_port, wait_for
from taggant.inputs.images import png_of
from taggant.service.investigating.line_up import line_up_of
from taggant.service.selling.loaded import recipe_of, samples_of
from taggant.store.tables import Copy, Model
from taggant.tracing import Exhibit, release_copy, trace

from .bench import Bench, bench_for, megabytes, order, seconds, side_by_side

PAPER_BUYERS = 200
# Traces take them in turn, so that none gains by what the last one left in a cache.
SUSPECTS = 20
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
        self.bench, started = bench, time.perf_counter()
        self.keyed, self.keyed_recipe = bench.register("keyed")
        self.registering = time.perf_counter() - started
        self.paper, self.paper_recipe = bench.register("paper")
        self.samples = images, labels = samples_of(bench.site, self.keyed)
        self.few, self.pixels, self.suspect = images[:4], images[:1] / 255, bench.folder / "suspect.png"
        # Under a wrong label any image is a mistake. It points at nobody, which is the slowest kind of evidence.
        mistakes = [Exhibit(images[number] / 255, int(labels[number] == 0)) for number in range(SUSPECTS)]
        self.suspects = itertools.cycle([(each, png_of(each.image)) for each in mistakes])
        self.secrets = [self.paper_recipe.untrained_secret(self.few) for _ in range(PAPER_BUYERS)]
        self.tracers = [self.paper_recipe.build(secret).tracer for secret in self.secrets]

    @torch.no_grad()
    def plain_loop(self, buyers: int) -> float:
        """It goes round the same 200 tracers, which favours it."""
        outputs = (tracer(self.pixels)[0] for tracer in itertools.islice(itertools.cycle(self.tracers), buyers))
        return max(float(output[1] - output[0]) for output in outputs)

    def over_http(self, seller: Client, model: Model) -> Callable[[], object]:
        def work() -> None:
            exhibit, png = next(self.suspects)
            seller.trace(model.id, [png], [exhibit.true_label or 0])

        return work

    def by_command(self, model: Model, server: Client | None = None) -> Callable[[], object]:
        def work() -> None:
            exhibit, png = next(self.suspects)
            self.suspect.write_bytes(png)
            self.bench.run("trace", model.id, self.suspect, "--true-label", f"#{exhibit.true_label}", server=server)

        return work

    def in_python(self, model: Model) -> Callable[[], object]:
        recipe, keyring = recipe_of(self.bench.site, model), line_up_of(self.bench.site, model).keyring
        return lambda: trace(recipe, [next(self.suspects)[0]], keyring)

    def commands(self) -> Iterator[str]:
        yield f"taggant models add: {self.registering:.1f} s"
        for command in ("--help", "models list", "buyers list"):
            yield f"taggant {command}: {seconds(partial(self.bench.run, *command.split()), 5):.3f} s"

    def orders(self, count: int) -> Iterator[str]:
        training, buyers = (
            seconds(partial(self.paper_recipe.draw_secret, self.samples[0])),
            list(itertools.islice(names, 10)),
        )
        with self.bench.serving() as (seller, _):
            seller.sell(self.keyed.id, next(names))
            yield compared("One order, HTTP", seconds(lambda: seller.sell(self.keyed.id, next(names)), 3), training)
            each = seconds(partial(order, seller, self.keyed.id, count)) / count
            yield compared(f"Each copy of {count}, HTTP", each, training)
            self.bench.run("buyers", "add", *buyers)
            each = seconds(partial(self.bench.run, "issue", self.keyed.id, *buyers)) / len(buyers)
            yield compared(f"Each copy of {len(buyers)}, command", each, training)
        yield compared("A copy, Python", seconds(partial(release_copy, self.keyed_recipe, *self.samples), 3), training)

    def paper_traces(self) -> Iterator[str]:
        self.bench.stock(self.paper, PAPER_BUYERS, self.secrets.copy().pop)
        with self.bench.serving() as (seller, _):
            ways = {"HTTP": self.over_http(seller, self.paper), "Python": self.in_python(self.paper)}
            *times, loop = side_by_side([*ways.values(), partial(self.plain_loop, PAPER_BUYERS)], 11)
            times += [seconds(self.by_command(self.paper, seller), 3), seconds(self.by_command(self.paper))]
        for way, taken in zip([*ways, "command through the server", "command"], times, strict=True):
            yield compared(f"Trace among {PAPER_BUYERS} paper buyers, {way}", taken, loop)

    def keyed_traces(self, counts: list[int]) -> Iterator[str]:
        with self.bench.serving() as (seller, _):
            file = seller.download(seller.sell(self.keyed.id, next(names)))
        (attack, *_) = forge(file, "pgd", self.samples[0][:15] / 255, self.samples[1], 3)
        for count in counts:
            self.bench.stock(self.keyed, count, lambda: self.keyed_recipe.draw_secret(self.few))
            with self.bench.serving() as (seller, _):
                first_ever = seconds(self.over_http(seller, self.keyed))
            with self.bench.serving() as (seller, server):
                first, warm = (seconds(self.over_http(seller, self.keyed), repeats) for repeats in (1, 7))
                peak, own = (megabytes(server.pid, measure) for measure in ("VmHWM", "RssAnon"))
                yield (
                    f"Trace among {count} keys: first ever {first_ever:.3f} s, first after a restart {first:.3f} s, "
                    f"warm {warm:.3f} s, server {peak:.0f} MB at most, {own:.0f} MB not pageable"
                )
                if count == COMPARED_KEYS:
                    yield from self.interfaces(seller, attack, count)

    def interfaces(self, seller: Client, attack: Forgery, count: int) -> Iterator[str]:
        of_attack, loop = (
            partial(seller.trace, self.keyed.id, [attack.png], [attack.true_label]),
            partial(self.plain_loop, count),
        )
        ways: dict[str, Callable[[], object]] = {
            "HTTP": self.over_http(seller, self.keyed),
            "HTTP, of an attack": of_attack,
            "Python": self.in_python(self.keyed),
            "command through the server": self.by_command(self.keyed, seller),
        }
        times, baseline = [*side_by_side(list(ways.values()), 7), seconds(self.by_command(self.keyed))], seconds(loop)
        for way, taken in zip([*ways, "command"], times, strict=True):
            yield compared(f"Trace among {count} keys, {way}", taken, baseline)
        case = f"/v1/traces/{of_attack()['id']}"
        for method, export in (("GET", "report"), ("POST", "bundle")):
            yield f"Its {export}, HTTP: {seconds(partial(seller.call, method, f'{case}/{export}'), 3):.3f} s"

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
            copy, tracing = seller.sell(self.keyed.id, next(names)), self.over_http(seller, self.keyed)
            tracing()
            busy: list[Future[Any]] = [pool.submit(seller.sell, self.keyed.id, next(names)) for _ in range(2)]
            busy += [pool.submit(tracing) for _ in range(20)]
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
    parser.add_argument("--order", type=int, default=100, help="copies in the large order")
    parser.add_argument("--only", nargs="+", metavar="PART", help="commands, orders, paper, keyed, downloads or load")
    own, model_options = parser.parse_known_args()
    with bench_for(model_options) as bench:
        speed = Speed(bench)
        parts = {
            "commands": speed.commands(),
            "orders": speed.orders(own.order),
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
