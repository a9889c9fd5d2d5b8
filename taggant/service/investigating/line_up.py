"""The secrets of a model's copies, kept ready in this process. A secret never changes, so none goes stale."""

import hashlib
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import safetensors.numpy
import torch
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from taggant.store.secret_rows import Arrays, SecretRows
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
    def __init__(self, site: Site, model_id: str) -> None:
        self._site, self._ready = site, (Copy.model_id == model_id, Copy.status == "ready")
        self._lock, self._line_up = threading.Lock(), LineUp([], {}, [], {}, {})
        self._rows = SecretRows(site.settings.home / "line-ups" / model_id)

    def current(self) -> LineUp:
        """Every copy that is ready now, whichever process built it."""
        with self._lock:
            with self._site.reading() as session:
                ready = session.scalar(select(func.count()).select_from(Copy).where(*self._ready))
            # A ready copy stays so. An equal count therefore means the same copies.
            if ready != len(self._line_up.copy_ids):
                # Locked first, so that the database knows every secret that another process has added.
                with self._rows.locked(), self._site.reading() as session:
                    self._line_up = self._extended(session)
            return self._line_up

    def _extended(self, session: Session) -> LineUp:
        columns = Copy.id, Copy.buyer_id, Copy.issue, Copy.rejected_keys, StoredSecret.sha256
        sold = session.connection().execute(select(*columns).outerjoin(StoredSecret).where(*self._ready)).all()
        by_digest = {row[-1]: row for row in sold if row[-1]}
        digests, arrays = self._rows.extend(by_digest, lambda some: _intact(session, [by_digest[d][0] for d in some]))
        line_up = LineUp([], {name: torch.from_numpy(each) for name, each in arrays.items()}, [], {}, {})
        for place, digest in enumerate(digests):
            copy_id, buyer_id, issue, rejections, _ = by_digest[digest]
            line_up.copy_ids.append(copy_id)
            line_up.positions.setdefault(buyer_id, {})[issue] = place
            if rejections:
                line_up.rejected_keys[place] = rejections
        line_up.damaged.extend(sorted({row[0] for row in sold} - set(line_up.copy_ids)))
        return line_up


def _intact(session: Session, copy_ids: Sequence[Any]) -> Iterator[tuple[str, Arrays]]:
    for start in range(0, len(copy_ids), READ_AT_ONCE):
        some = StoredSecret.copy_id.in_(copy_ids[start : start + READ_AT_ONCE])
        for digest, data in session.execute(select(StoredSecret.sha256, StoredSecret.safetensors).where(some)):
            if hashlib.sha256(data).hexdigest() == digest:
                yield digest, safetensors.numpy.load(data)
