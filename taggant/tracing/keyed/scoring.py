"""A case from its exhibits to every buyer's scores, in bounded memory."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import torch
from torch import Tensor

from taggant.progress import Progress, no_progress

from ..evidence import Exhibit, in_batches
from ..history import History
from ..recipe import Scores, Testimony
from .dol import Dol, Readouts
from .guesses import Guesses, first_of_repeats
from .probe import Probed, Sighting
from .weighing import Weighing, suspicion_of

# The label that an attack reached on its own copy is often not the unmarked classifier's first wrong one.
LABELS_TRIED = 4
# A longer case is a log. Each image of it gets one label, and the DOL is that of its first images.
LONGEST_CASE = 128

# The label that the copy where an exhibit was found gives each of its readings, for a batch of exhibits.
Witness = Callable[[list[tuple[int, Exhibit]]], list[list[int]]]


@dataclass(frozen=True)
class Examined:
    """All that scoring needs of the exhibits, once their pixels are gone."""

    images: Guesses
    changes: Guesses | None
    # For the first rows of `images`.
    readouts: Readouts
    found_at: Tensor
    answers: list[list[int]]


def examine(
    exhibits: Sequence[Exhibit],
    probe: Callable[[Sequence[Sighting], int], Probed],
    witness: Witness,
    takes_batches: bool,
    progress: Progress = no_progress,
) -> Examined:
    images, changes, readouts, found_at, answers = [], [], [], [], []
    labels_tried = LABELS_TRIED if len(exhibits) <= LONGEST_CASE else 1
    for batch in in_batches(exhibits):
        answers += witness(batch)
        found_at += [-1 if exhibit.found_at is None else exhibit.found_at for _, exhibit in batch]
        sightings = [
            Sighting(position, exhibit, number, answers[position][number] if answers[position] else None)
            for position, exhibit in batch
            for number in range(len(exhibit.readings))
        ]
        for alike in _runs(sightings, takes_batches):
            probed = probe(alike, labels_tried)
            images.append(probed.images)
            changes += [probed.changes] if probed.changes else []
            readouts.append(probed.readouts.rows(probed.images.exhibit < LONGEST_CASE))
        progress(len(answers) / len(exhibits))
    changed = Guesses.joined(changes) if changes else None
    return Examined(Guesses.joined(images), changed, Readouts.joined(readouts), torch.tensor(found_at), answers)


def _runs(sightings: list[Sighting], takes_batches: bool) -> Iterator[list[Sighting]]:
    def kind(each: Sighting) -> object:
        return (each.exhibit.true_label is None, each.reading.original is None) if takes_batches else id(each)

    return (list(alike) for _, alike in groupby(sightings, kind))


def weigh(
    examined: Examined, keys: Tensor, most_draws: int, history: History, suspicion: float | None = None
) -> tuple[Scores, Tensor]:
    """Scores, and the exhibits that repeat no other. `suspicion` is worked out if it is not given."""
    images, changes, found_at = examined.images, examined.changes, examined.found_at
    lacks_original = torch.ones_like(found_at).index_fill_(0, changes.exhibit if changes else found_at[:0], 0)
    firsts = first_of_repeats(images, lacks_original)
    kept = firsts.unique()
    views = [some for view in (images, changes) if view and len(some := view.of_exhibits(kept))]
    if suspicion is None:
        victims = found_at[found_at >= 0].unique()
        suspicion = suspicion_of(views[0], keys[victims]) if len(victims) else math.inf
    weighing = Weighing(views, most_draws, history, found_at, suspicion, firsts)
    readouts = examined.readouts.rows(torch.isin(images.exhibit[: len(examined.readouts.lengths)], kept))
    scores = weighing.scores(keys, Dol(views[0], readouts) if len(readouts.lengths) else None)
    blind = replace(weighing, views=views[:1]).scores(keys) if len(views) > 1 else None
    testimony = Testimony(examined.answers, suspicion) if math.isfinite(suspicion) else None
    return replace(scores, testimony=testimony, without_originals=blind), kept
