"""What a model has scored, kept up to date in this process from the attempts of every process."""

import io
import threading
import zipfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace

import torch
from sqlalchemy import select

from taggant.errors import Damaged, InvalidInput
from taggant.store.tables import Attempt, Case, Model
from taggant.tracing import Memory, Question

from ..core.site import Site
from ..selling.loaded import MODELS_KEPT


def dump_questions(questions: Mapping[str, Question]) -> bytes:
    """One attempt's, by the id of each version that it scored."""
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for model_id, question in questions.items():
            archive.writestr(zipfile.ZipInfo(model_id), question.dump())
    return file.getvalue()


def memory_of(site: Site, model: Model, ask_again: Callable[[Attempt], Question]) -> Memory:
    """`ask_again` makes the question of an attempt that has none: one of format 1, or one whose file is damaged."""
    return site.remembering(_Questions, MODELS_KEPT)(model.id).current(model, ask_again)


class _Questions:
    def __init__(self, site: Site, model_id: str) -> None:
        self._site = site
        self._lock, self._memory, self._turn = threading.Lock(), Memory(), 0

    def current(self, model: Model, ask_again: Callable[[Attempt], Question]) -> Memory:
        in_line = select(Attempt).join(Case).join(Model).where(Model.line_id == model.line_id)
        with self._lock:
            with self._site.reading() as session:
                new = session.scalars(in_line.where(Attempt.turn > self._turn).order_by(Attempt.turn)).all()
            for attempt in new:
                if question := self._question(attempt, model, ask_again):
                    self._memory.add(question)
                self._turn = attempt.turn or 0
            return self._memory

    def _question(self, attempt: Attempt, model: Model, ask_again: Callable[[Attempt], Question]) -> Question | None:
        """None if it did not score this version."""
        if attempt.question_file:
            with suppress(Damaged), zipfile.ZipFile(self._site.files.path(attempt.question_file)) as archive:
                return Question.load(archive.read(model.id)) if model.id in archive.namelist() else None
        if attempt.created_at < model.created_at:
            return None
        # Lost evidence of an old case must not stop every later trace.
        question = Question(attempt.id, [], torch.empty(0), attempt.number, attempt.is_guarded)
        with suppress(Damaged, InvalidInput):
            question = ask_again(attempt)
        return replace(question, asked_after=len(self._memory))
