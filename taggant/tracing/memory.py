"""All that a model has scored and shown, so that a later case can pay for having looked."""

import hashlib
import json
import math
import threading
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from .evidence import Exhibit
from .fingerprints import alike_pairs
from .history import History, Lead, Secret, gathering_price, log_share, part_price

# After this many traces that named nobody, a guarded one pays the square of the excess. So all that a role can
# try comes to twice this many tries at the full level.
FREE_TRACES = 200


def effort_price(fruitless: int) -> float:
    return 2 * math.log(max(1, fruitless / FREE_TRACES))


def digest_of(*parts: object) -> str:
    digest = hashlib.blake2b(digest_size=12)
    for part in parts:
        digest.update(part.detach().numpy().tobytes() if isinstance(part, Tensor) else repr(part).encode())
    return digest.hexdigest()


def name_of(secret: Secret) -> str:
    """Positions on a keyring may change from one trace to the next."""
    return digest_of(*(secret[name] for name in sorted(secret)))


def digest_of_exhibit(exhibit: Exhibit) -> str:
    pixels = (each for reading in exhibit.readings for each in (reading.image, reading.original))
    return digest_of(exhibit.true_label, exhibit.attacked_label, *pixels)


@dataclass(frozen=True)
class Question:
    """The evidence of one trace, and what came of it."""

    # Of the exhibits, where they were found and the victims, in any order.
    digest: str
    # Each exhibit's digest, once for each of its readings, and that reading's fingerprint.
    exhibits: list[str]
    fingerprints: Tensor
    attempt: int
    is_guarded: bool
    # How many questions the memory held when this was asked.
    asked_after: int = 0
    # By the names of their secrets.
    named: list[str] = field(default_factory=list)
    leads: dict[str, Tensor] = field(default_factory=dict)

    def dump(self) -> bytes:
        facts = {name: value for name, value in vars(self).items() if name not in ("fingerprints", "leads")}
        encoded = torch.frombuffer(bytearray(json.dumps(facts).encode()), dtype=torch.uint8)
        return safetensors.torch.save(self.leads | {"facts": encoded, "fingerprints": self.fingerprints})

    @classmethod
    def load(cls, stored: bytes) -> Self:
        tensors = safetensors.torch.load(stored)
        facts, fingerprints = json.loads(tensors.pop("facts").numpy().tobytes()), tensors.pop("fingerprints")
        return cls(fingerprints=fingerprints, leads=tensors, **facts)


class Memory:
    """One model's questions, in the order of their answers. It only grows, so it can be read as of any of them."""

    def __init__(self, questions: Iterable[Question] = ()) -> None:
        self._lock, self._count = threading.Lock(), 0
        # For each question's digest: its attempt, and how many questions it was asked after.
        self._terms: dict[str, tuple[int, int]] = {}
        # For each exhibit's digest, the questions that held it. The first of them is its batch.
        self._held_by: dict[str, list[int]] = {}
        self._batch_sizes: dict[int, int] = {}
        # A row for each reading of each exhibit, with room to grow.
        self._fingerprints = torch.empty(0, dtype=torch.int8)
        self._exhibits: list[str] = []
        self._batches: list[int] = []
        self._leads: dict[str, list[tuple[int, Tensor]]] = defaultdict(list)
        self._first_named: dict[str, int] = {}
        self._fruitless: list[int] = []
        for question in questions:
            self.add(question)

    def __len__(self) -> int:
        return self._count

    def add(self, question: Question) -> None:
        with self._lock:
            self._add(question)

    def history_of(self, question: Question, positions: list[int]) -> History:
        """`positions` gives the exhibit of each of the question's rows. A repeated question gets its first terms."""
        with self._lock:
            return self._history_of(question, positions)

    def _add(self, question: Question) -> None:
        number, self._count = self._count, self._count + 1
        for name in question.named:
            self._first_named.setdefault(name, number)
        for name, direction in question.leads.items():
            if not any(torch.equal(direction, known) for _, known in self._leads[name]):
                self._leads[name].append((number, direction))
        if question.digest in self._terms:
            return
        self._terms[question.digest] = question.attempt, question.asked_after
        if question.is_guarded and not question.named:
            self._fruitless.append(number)
        if new := [row for row, digest in enumerate(question.exhibits) if digest not in self._held_by]:
            self._keep([question.exhibits[row] for row in new], question.fingerprints[new])
            self._batches += [number] * len(new)
            self._batch_sizes[number] = len({question.exhibits[row] for row in new})
        for digest in set(question.exhibits):
            self._held_by.setdefault(digest, []).append(number)

    def _keep(self, exhibits: list[str], fingerprints: Tensor) -> None:
        start, end = len(self._exhibits), len(self._exhibits) + len(exhibits)
        if end > len(self._fingerprints):
            kept, self._fingerprints = self._fingerprints, fingerprints.new_empty(2 * end, *fingerprints.shape[1:])
            self._fingerprints[:start] = kept[:start].view(-1, *fingerprints.shape[1:])
        self._fingerprints[start:end] = fingerprints
        self._exhibits += exhibits

    def _history_of(self, question: Question, positions: list[int]) -> History:
        attempt, known = self._terms.get(question.digest, (question.attempt, self._count))
        digests = list(dict(zip(positions, question.exhibits, strict=True)).values())
        first_scored = torch.tensor([min(known, self._held_by.get(each, [known])[0]) for each in digests])

        def leads_against(secret: Secret) -> list[Lead]:
            # Whoever has seen a buyer named holds evidence against it already, and can learn nothing worse.
            if self._first_named.get(name := name_of(secret), known) < known:
                return []
            return [Lead(way, first_scored > number) for number, way in self._leads.get(name, ()) if number < known]

        effort = effort_price(sum(number < known for number in self._fruitless) if question.is_guarded else 0)
        like, tries = self._likenesses(question, positions, known)
        if not like:
            return History(attempt, known, effort_price=effort, leads_against=leads_against)

        batches = {number: place for place, number in enumerate(each for each in self._batch_sizes if each < known)}
        sizes = [self._batch_sizes[number] for number in batches]
        same = {digests[position] for position in like if first_scored[position] < known}
        changed = {digests[position]: like[position] for position in like if first_scored[position] == known}
        taken = same | {earlier for earlier, _ in changed.values()}
        gathering = gathering_price([batches[self._held_by[digest][0]] for digest in taken], sizes)
        # Which ones to change, and from which of their versions, may have been chosen by looking too.
        if changed:
            gathering += part_price(len(same) + len(changed), len(changed))
            gathering += sum(math.log(versions) for _, versions in changed.values())
        return History(attempt, known, sorted(like), sum(sizes), gathering, log_share(tries), effort, leads_against)

    def _likenesses(
        self, question: Question, positions: list[int], known: int
    ) -> tuple[dict[int, tuple[str, int]], int]:
        """For each exhibit that was seen: the most alike earlier one, and in how many batches there are any.

        Also the most questions that any one image has been in.
        """
        nearest: dict[int, tuple[float, str]] = {}
        batches, questions = defaultdict[int, set[int]](set), defaultdict[int, set[int]](set)
        for position, digest in zip(positions, question.exhibits, strict=True):
            # A flat image is like nothing, not even itself.
            if self._held_by.get(digest, [known])[0] < known:
                nearest[position] = math.inf, digest
                questions[position] |= {number for number in self._held_by[digest] if number < known}
        rows, owner = bisect_left(self._batches, known), torch.tensor(positions)
        for ours, theirs, likeness in alike_pairs(question.fingerprints, self._fingerprints[:rows]):
            # A log of one still scene is alike all through, so only the best pair of each batch is looked at.
            order, (distinct, places) = likeness.argsort(descending=True), theirs.unique(return_inverse=True)
            batch = torch.tensor([self._batches[row] for row in distinct.tolist()], dtype=torch.long)[places]
            best = order[np.unique((owner[ours] * known + batch)[order].numpy(), return_index=True)[1]]
            for position, row, amount in zip(*(x[best].tolist() for x in (owner[ours], theirs, likeness)), strict=True):
                digest = self._exhibits[row]
                nearest[position] = max(nearest.get(position, (0, "")), (amount, digest))
                batches[position].add(self._batches[row])
                questions[position] |= {number for number in self._held_by[digest] if number < known}
        like = {position: (digest, len(batches[position])) for position, (_, digest) in nearest.items()}
        return like, max(map(len, questions.values()), default=0)


def digest_of_question(exhibits: Collection[tuple[str, str]], victims: Collection[str]) -> str:
    """Each exhibit's digest with the name of the secret where it was found, and the names of the victims' secrets."""
    return digest_of(sorted(set(exhibits)), sorted(set(victims)))
