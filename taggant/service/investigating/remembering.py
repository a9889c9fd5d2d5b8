"""What a model has scored, kept up to date in this process from the attempts of every process."""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import torch
from sqlalchemy import select

from taggant.errors import Damaged, InvalidInput
from taggant.store.tables import Attempt, Case, Model
from taggant.tracing import Memory, Question

from ..core.site import Site
from ..selling.loaded import MODELS_KEPT


def memory_of(site: Site, model: Model, ask_again: Callable[[Attempt], Question]) -> Memory:
    """`ask_again` makes the question of an attempt that has none: one of format 1, or one whose file is damaged."""
    return site.remembering(_Questions, MODELS_KEPT)(model.id).current(ask_again)


class _Questions:
    def __init__(self, site: Site, model_id: str) -> None:
        self._site, self._attempts = site, select(Attempt).join(Case).where(Case.model_id == model_id)
        self._lock, self._memory, self._turn = threading.Lock(), Memory(), 0

    def current(self, ask_again: Callable[[Attempt], Question]) -> Memory:
        with self._lock:
            with self._site.reading() as session:
                new = session.scalars(self._attempts.where(Attempt.turn > self._turn).order_by(Attempt.turn)).all()
            for attempt in new:
                self._memory.add(self._question(attempt, ask_again))
                self._turn = attempt.turn or 0
            return self._memory

    def _question(self, attempt: Attempt, ask_again: Callable[[Attempt], Question]) -> Question:
        if attempt.question_file:
            with suppress(Damaged):
                return Question.load(self._site.files.get(attempt.question_file))
        # Lost evidence of an old case must not stop every later trace.
        question = Question(attempt.id, [], torch.empty(0), attempt.number, attempt.is_guarded)
        with suppress(Damaged, InvalidInput):
            question = ask_again(attempt)
        return replace(question, asked_after=len(self._memory))
