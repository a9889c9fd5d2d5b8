"""From scores to a ranking and a verdict."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor

from taggant import limits
from taggant.errors import InvalidInput, TooLarge
from taggant.options import DEFAULT_LEVEL
from taggant.progress import Progress, no_progress

from .evidence import Exhibit, check_exhibit, in_batches
from .fingerprints import fingerprints_of
from .history import History
from .memory import Memory, Question, digest_of_exhibit, digest_of_question, name_of
from .recipe import SHORTLIST, Keyring, Recipe, Scores, Secret, secret_at

Verdict = Literal["identified", "inconclusive", "not_adversarial"]
# A minimal attack ends so near the boundary that another processor may put it on the other side. Convolutions
# of 10 bits, as on a buyer's GPU, move a margin by up to a seventh of this.
TIE = 1e-2
# An image that the unmarked classifier gets right by less than this may well fool some copy.
DOUBT = 0.1


@dataclass(frozen=True)
class Trace:
    """Buyers are positions on the keyring."""

    verdict: Verdict
    named: list[int]
    # Best first. Victims come last.
    ranking: list[int]
    victims: set[int]
    scores: Scores
    # For each buyer: the chance that evidence this strong would point at any of this many innocent buyers.
    p_case: Tensor | None
    p_case_without_originals: Tensor | None
    history: History
    # For a memory to keep.
    question: Question


def trace(
    recipe: Recipe,
    exhibits: Sequence[Exhibit],
    keyring: Keyring,
    level: float = DEFAULT_LEVEL,
    victims: Collection[int] = (),
    attempt: int = 1,
    *,
    memory: Memory | None = None,
    rejected_keys: Mapping[int, int] | None = None,
    is_guarded: bool = False,
    other_candidates: int = 0,
    progress: Progress = no_progress,
) -> Trace:
    """Score every buyer, and name those for whom the chance of any false accusation is under `level`.

    `victims` were fooled by the evidence and are set aside. `attempt` counts the times that this case has been
    traced, this one included. The case pays for all that `memory` holds; add the result's `question` to it.
    `rejected_keys` counts a buyer's keys that failed their checks. If `is_guarded`, the verdict tells nothing of
    a buyer who is not a lead. `other_candidates` counts the copies of other models that the same case tries.
    """
    question, positions, found_at = ask(recipe, exhibits, keyring, victims, attempt, is_guarded)
    memory = Memory() if memory is None else memory
    history = memory.history_of(question, positions)
    scores = recipe.score(exhibits, keyring, history, progress=progress)
    set_aside = set(victims) | (set() if len(found_at) > 1 else {each for each in found_at if each is not None})
    standing = scores.score.clone()
    standing[list(set_aside)] = -torch.inf
    ranking = standing.argsort(descending=True, stable=True).tolist()

    rounds, candidates = rounds_for(recipe, len(ranking), rejected_keys), len(ranking) + other_candidates
    p_case, p_blind = (
        None if each.p_if_victim is None else case_p_values(each.p_if_victim, candidates, history.attempt, rounds)
        for each in (scores, scores.without_originals or scores)
    )
    beyond_doubt = set() if p_case is None else set((p_case < level).nonzero().flatten().tolist()) - set_aside
    named = [buyer for buyer in ranking if buyer in beyond_doubt]

    is_discreet = is_guarded and recipe.offer.has_p_values
    asked = list(scores.matches)[:SHORTLIST] if is_discreet else [*ranking[:SHORTLIST], *set_aside]
    verdict: Verdict = "identified" if named else "inconclusive"
    if not _may_be_adversarial(recipe, exhibits, [secret_at(keyring, buyer) for buyer in asked], is_discreet):
        verdict, named = "not_adversarial", []

    names = {buyer: name_of(secret_at(keyring, buyer)) for buyer in {*scores.matches, *named}}
    leads = {names[buyer]: match.direction for buyer, match in scores.matches.items() if buyer not in named}
    question = replace(question, asked_after=history.asked_after, named=[names[each] for each in named], leads=leads)
    return Trace(verdict, named, ranking, set_aside, scores, p_case, p_blind, history, question)


def rounds_of(recipe: Recipe, rejected_keys: int) -> int:
    """A p-value pays for one round of draws. A copy that was ordered again took more."""
    return 1 + rejected_keys // int(recipe.settings["most_draws"])


def rounds_for(recipe: Recipe, buyers: int, rejected_keys: Mapping[int, int] | None) -> Tensor:
    rounds = torch.ones(buyers, dtype=torch.long)
    for buyer, count in (rejected_keys or {}).items():
        rounds[buyer] = rounds_of(recipe, count)
    return rounds


def case_p_values(p_if_victim: Tensor, buyers: int, attempt: int = 1, rounds: Tensor | int = 1) -> Tensor:
    """Pay for every buyer, and for tracing again: attempts get 1/2, 1/6, 1/12... of the level, which sum to 1."""
    return (p_if_victim * buyers * attempt * (attempt + 1) * rounds**2).clamp(max=1)


def ask(
    recipe: Recipe,
    exhibits: Sequence[Exhibit],
    keyring: Keyring,
    victims: Collection[int] = (),
    attempt: int = 1,
    is_guarded: bool = False,
) -> tuple[Question, list[int], set[int | None]]:
    """Check the evidence. Gives it as a question, the exhibit of each of its rows, and where they were found."""
    if not exhibits:
        raise InvalidInput("a trace needs at least one image")
    if len(exhibits) > recipe.offer.most_images:
        raise TooLarge(f"a case holds at most {recipe.offer.most_images:,} images")
    buyers, stated, positions, fingerprints = len(next(iter(keyring.values()))), [], [], []
    for batch in in_batches(exhibits):
        for position, exhibit in batch:
            check_exhibit(exhibit, position + 1, recipe.settings["classes"], recipe.settings["size"], buyers)
            if exhibit.true_label is None and recipe.offer.needs_labels:
                raise InvalidInput(f"image {position + 1}: the recipe `{recipe.offer.name}` needs its true label")
            stated.append((digest_of_exhibit(exhibit), exhibit.found_at))
            positions += [position] * len(exhibit.readings)
        images = torch.stack([reading.image for _, exhibit in batch for reading in exhibit.readings]).detach()
        fingerprints.append(fingerprints_of(images, recipe.bands(images)))
    found_at = {buyer for _, buyer in stated}
    if len(found_at) > limits.DEPLOYMENTS_IN_A_CASE:
        raise TooLarge(f"a case holds images from at most {limits.DEPLOYMENTS_IN_A_CASE} deployments")
    names = {each: "" if each is None else name_of(secret_at(keyring, each)) for each in {*found_at, *victims}}
    digest = digest_of_question([(each, names[buyer]) for each, buyer in stated], [names[each] for each in victims])
    rows = [stated[position][0] for position in positions]
    return Question(digest, rows, torch.cat(fingerprints), attempt, is_guarded), positions, found_at


def _may_be_adversarial(recipe: Recipe, exhibits: Sequence[Exhibit], secrets: list[Secret], doubting: bool) -> bool:
    for secret in (None, *secrets):
        slack = DOUBT if doubting and secret is None else TIE
        for batch in in_batches(exhibits):
            if any(exhibit.true_label is None for _, exhibit in batch):
                return True
            # The usual readings come first, since they nearly always settle it.
            for part in (slice(1), slice(1, None)):
                read = [(each.image, exhibit.true_label) for _, exhibit in batch for each in exhibit.readings[part]]
                images, labels = [each for each, _ in read], torch.tensor([each for _, each in read])
                if read and (recipe.margins(torch.stack(images), labels, secret) > -slack).any():
                    return True
    return False
