"""The secrets of a model's copies, kept ready in this process. A secret never changes, so none goes stale."""

import hashlib
import tempfile
import threading
from dataclasses import dataclass
from typing import IO

import numpy as np
import safetensors.numpy
import torch
from sqlalchemy import func, select
from torch import Tensor

from taggant.store.tables import Copy, Model, StoredSecret
from taggant.tracing import Keyring

from ..core.site import Site
from ..selling.loaded import MODELS_KEPT

READ_AT_ONCE = 500


@dataclass(frozen=True)
class LineUp:
    copy_ids: list[str]
    keyring: Keyring
    # Ready copies whose secret is missing or does not match its hash.
    damaged: list[str]
    # Each buyer's places on the keyring, by issue, and how many keys failed their checks where any did.
    positions: dict[str, dict[int, int]]
    rejected_keys: dict[int, int]

    def latest(self, buyer_id: str | None) -> int | None:
        issues = self.positions.get(buyer_id or "")
        return issues[max(issues)] if issues else None


def line_up_of(site: Site, model: Model) -> LineUp:
    return site.remembering(_Secrets, MODELS_KEPT)(model.id).current()


class _Secrets:
    """One model's secrets, side by side in nameless files, so that the system pages what memory cannot hold."""

    def __init__(self, site: Site, model_id: str) -> None:
        self._site, self._ready = site, (Copy.model_id == model_id, Copy.status == "ready")
        self._lock = threading.Lock()
        self._files: dict[str, IO[bytes]] = {}
        self._line_up = LineUp([], {}, [], {}, {})

    def current(self) -> LineUp:
        """Every copy that is ready now, whichever process built it."""
        with self._lock, self._site.reading() as session:
            ids = list(self._line_up.copy_ids)
            # A ready copy stays so. An equal count therefore means the same copies.
            if session.scalar(select(func.count()).select_from(Copy).where(*self._ready)) == len(ids):
                return self._line_up
            new = sorted(set(session.scalars(select(Copy.id).where(*self._ready))) - set(ids))
            positions, rejected = dict(self._line_up.positions), dict(self._line_up.rejected_keys)
            layouts = {name: stacked.numpy()[0] for name, stacked in self._line_up.keyring.items()}
            for start in range(0, len(new), READ_AT_ONCE):
                rows = select(
                    Copy.id,
                    Copy.buyer_id,
                    Copy.issue,
                    Copy.rejected_keys,
                    StoredSecret.sha256,
                    StoredSecret.safetensors,
                )
                for copy_id, buyer_id, issue, rejections, digest, data in session.execute(
                    rows.join(StoredSecret).where(Copy.id.in_(new[start : start + READ_AT_ONCE]))
                ):
                    if hashlib.sha256(data).hexdigest() == digest:
                        layouts = safetensors.numpy.load(data)
                        self._store(len(ids), layouts)
                        positions[buyer_id] = positions.get(buyer_id, {}) | {issue: len(ids)}
                        rejected |= {len(ids): rejections} if rejections else {}
                        ids.append(copy_id)
            keyring = {name: self._mapped(name, len(ids), like) for name, like in layouts.items()}
            self._line_up = LineUp(ids, keyring, sorted(set(new) - set(ids)), positions, rejected)
            return self._line_up

    def _store(self, position: int, secret: dict[str, np.ndarray]) -> None:
        for name, values in secret.items():
            if name not in self._files:
                self._files[name] = tempfile.TemporaryFile(dir=self._site.settings.scratch)  # noqa: SIM115
            self._files[name].seek(position * values.nbytes)
            self._files[name].write(values.tobytes())

    def _mapped(self, name: str, count: int, like: np.ndarray) -> Tensor:
        self._files[name].flush()
        return torch.from_numpy(np.memmap(self._files[name], like.dtype, "r+", shape=(count, *like.shape)))
