"""A throwaway deployment with one classifier, for measuring."""

import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
from sqlalchemy import func, insert, select

from taggant.demo.local import COMMAND, Client, environment_for, serving
from taggant.record.signing import sha256
from taggant.service.core.site import Site
from taggant.service.selling.loaded import recipe_of
from taggant.settings import Settings
from taggant.store.tables import Buyer, Copy, Model, StoredSecret, new_id
from taggant.tracing import Recipe, Secret

STOCKED_AT_ONCE = 1000


class Bench:
    def __init__(self, folder: Path, model_options: Sequence[str]) -> None:
        self.folder, self.model_options = folder, model_options
        self.environment = environment_for(folder / "home")
        self.site = Site(Settings.model_construct(home=folder / "home"))

    def run(self, *arguments: object, server: Client | None = None) -> Any:
        remote = (
            {"TAGGANT_SERVER": server.url, "TAGGANT_TOKEN": self.environment["TAGGANT_ADMIN_TOKEN"]} if server else {}
        )
        command = [*COMMAND, *map(str, arguments)]
        return subprocess.run(command, env=self.environment | remote, check=True, stdout=subprocess.PIPE).stdout

    def serving(self) -> AbstractContextManager[tuple[Client, subprocess.Popen[bytes]]]:
        return serving(self.environment, self.folder / "server.log")

    def register(self, recipe: str) -> tuple[Model, Recipe]:
        added = json.loads(self.run("models", "add", recipe, "--recipe", recipe, *self.model_options, "--json"))
        with self.site.reading() as session:
            model = session.get_one(Model, added["id"])
        return model, recipe_of(self.site, model)

    def stock(self, model: Model, total: int, draw: Callable[[], Secret]) -> None:
        """Bring the model up to `total` buyers, with real stored secrets and no packaged files."""
        with self.site.reading() as session:
            missing = total - (session.scalar(select(func.count()).where(Copy.model_id == model.id)) or 0)
        for start in range(0, missing, STOCKED_AT_ONCE):
            secrets = {new_id(): safetensors.torch.save(draw()) for _ in range(min(STOCKED_AT_ONCE, missing - start))}
            with self.site.writing() as session:
                session.execute(insert(Buyer), [{"id": i, "name": i, "name_key": i} for i in secrets])
                ready = {"model_id": model.id, "status": "ready"}
                session.execute(insert(Copy), [{"id": i, "buyer_id": i} | ready for i in secrets])
                rows = [{"copy_id": i, "sha256": sha256(data), "safetensors": data} for i, data in secrets.items()]
                session.execute(insert(StoredSecret), rows)


@contextmanager
def bench_for(model_options: Sequence[str]) -> Iterator[Bench]:
    with tempfile.TemporaryDirectory(prefix="taggant-bench-") as folder:
        yield Bench(Path(folder), model_options)


def order(seller: Client, model_id: str, count: int) -> None:
    """A copy for each of so many new buyers."""
    buyers = seller.call("POST", "/v1/bulk/buyers", json={"names": [new_id() for _ in range(count)]})
    wanted = {"model_id": model_id, "buyer_ids": [each["id"] for each in buyers]}
    for copy in reversed(seller.call("POST", "/v1/bulk/copies", json=wanted)):
        seller.finished(f"/v1/copies/{copy['id']}")


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    return side_by_side([work], repeats)[0]


def side_by_side(works: Sequence[Callable[[], object]], repeats: int) -> list[float]:
    """Median seconds. They take turns, so that a slow moment of the machine falls on all alike."""
    times: list[list[float]] = [[] for _ in works]
    for _ in range(repeats):
        for work, taken in zip(works, times, strict=True):
            started = time.perf_counter()
            work()
            taken.append(time.perf_counter() - started)
    return list(map(statistics.median, times))


def megabytes(pid: int, measure: str) -> float:
    """A line of Linux's /proc/PID/status: VmHWM is the peak, and RssAnon what cannot be paged back to a file."""
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(status[measure].split()[0]) * 1024 / 1e6
