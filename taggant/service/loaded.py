"""Models and their buyers' secrets, kept ready in this process. Both are immutable, so neither goes stale."""

import hashlib
import tempfile
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import IO, TYPE_CHECKING

import numpy as np
import safetensors.numpy
import safetensors.torch
import torch
from sqlalchemy import func, select
from torch import Tensor

from taggant.errors import Conflict
from taggant.inputs.classifiers import restore_classifier
from taggant.options import ClassifierSpec
from taggant.record.signing import canonical
from taggant.store.tables import Copy, Model, Tracer
from taggant.tracing import Keyring, Recipe, load_recipe

if TYPE_CHECKING:
    from .site import Site

MODELS_KEPT = 4
READ_AT_ONCE = 500


@dataclass(frozen=True)
class LineUp:
    copy_ids: list[str]
    keyring: Keyring
    # Ready copies whose secret is missing or does not match its hash.
    damaged: list[str]


class Secrets:
    """One model's secrets, side by side in nameless files, so that the system pages what memory cannot hold."""

    def __init__(self, site: "Site", model_id: str) -> None:
        self._site, self._ready = site, (Copy.model_id == model_id, Copy.status == "ready")
        self._lock = threading.Lock()
        self._files: dict[str, IO[bytes]] = {}
        self._line_up = LineUp([], {}, [])

    def current(self) -> LineUp:
        """Every copy that is ready now, whichever process built it."""
        with self._lock, self._site.reading() as session:
            ids = list(self._line_up.copy_ids)
            # A ready copy stays so. An equal count therefore means the same copies.
            if session.scalar(select(func.count()).select_from(Copy).where(*self._ready)) == len(ids):
                return self._line_up
            new = sorted(set(session.scalars(select(Copy.id).where(*self._ready))) - set(ids))
            layouts = {name: stacked.numpy()[0] for name, stacked in self._line_up.keyring.items()}
            for start in range(0, len(new), READ_AT_ONCE):
                rows = select(Tracer.copy_id, Tracer.sha256, Tracer.safetensors)
                for copy_id, digest, data in session.execute(
                    rows.where(Tracer.copy_id.in_(new[start : start + READ_AT_ONCE]))
                ):
                    if hashlib.sha256(data).hexdigest() == digest:
                        layouts = safetensors.numpy.load(data)
                        self._store(len(ids), layouts)
                        ids.append(copy_id)
            keyring = {name: self._mapped(name, len(ids), like) for name, like in layouts.items()}
            self._line_up = LineUp(ids, keyring, sorted(set(new) - set(ids)))
            return self._line_up

    def _store(self, position: int, secret: dict[str, np.ndarray]) -> None:
        for name, values in secret.items():
            if name not in self._files:
                self._files[name] = tempfile.TemporaryFile(dir=self._site.settings.home)  # noqa: SIM115
            self._files[name].seek(position * values.nbytes)
            self._files[name].write(values.tobytes())

    def _mapped(self, name: str, count: int, like: np.ndarray) -> Tensor:
        self._files[name].flush()
        return torch.from_numpy(np.memmap(self._files[name], like.dtype, "r+", shape=(count, *like.shape)))


class LoadedModels:
    def __init__(self, site: "Site") -> None:
        self._site = site
        self._recipe = lru_cache(MODELS_KEPT)(self._load_recipe)
        self._samples = lru_cache(1)(lambda digest: safetensors.torch.load(site.files.get(digest)))
        self._secrets: Callable[[str], Secrets] = lru_cache(MODELS_KEPT)(lambda model_id: Secrets(site, model_id))

    def recipe(self, model: Model) -> Recipe:
        if model.recipe_file is None:
            raise Conflict(f"the model {model.name!r} is not ready: it is {model.status}")
        return self._recipe(canonical(model.spec), model.network_file, model.recipe_file)

    def samples(self, model: Model) -> tuple[Tensor, Tensor]:
        stored = self._samples(model.samples_file)
        return stored["images"], stored["labels"]

    def line_up(self, model: Model) -> LineUp:
        return self._secrets(model.id).current()

    def _load_recipe(self, spec: bytes, network_file: str, recipe_file: str) -> Recipe:
        classifier = restore_classifier(ClassifierSpec.model_validate_json(spec), self._site.files.get(network_file))
        return load_recipe(self._site.files.get(recipe_file), classifier)
