"""A model remembers what it has scored, and a case pays for having looked."""

import math
from dataclasses import replace

import pytest
import torch

from taggant.evaluation.looking import CHANGES
from taggant.tracing import Exhibit, Memory, Question, trace
from taggant.tracing.keyed.features import BANDS
from taggant.tracing.keyed.probe import Sighting
from taggant.tracing.memory import FREE_TRACES, name_of

BUYERS = 5
LOOKED_AT = 150


def remembered(keyed, exhibits, keyring, memory, **options):
    result = trace(keyed, exhibits, keyring, memory=memory, **options)
    memory.add(Question.load(result.question.dump()))
    return result


@pytest.fixture(scope="module")
def mistakes(digits):
    """Grainy digits under a wrong label, which every copy is sure to be fooled by."""
    grain = 0.02 * torch.randn(LOOKED_AT, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    images = (0.1 + 0.8 * digits.images[:LOOKED_AT] + grain).clamp(0, 1)
    return [
        Exhibit(image, (int(label) + 1 + n % 9) % 10)
        for n, (image, label) in enumerate(zip(images, digits.labels, strict=False))
    ]


@pytest.fixture(scope="module")
def looked(keyed, keyring, mistakes):
    """The questions of tracing each alone, and each buyer's score for each."""
    memory, line_up = Memory(), {"key": keyring["key"][:BUYERS]}
    results = [remembered(keyed, [each], line_up, memory) for each in mistakes]
    return [each.question for each in results], torch.stack([each.scores.score for each in results], 1), line_up


@pytest.mark.parametrize(
    "change", [lambda images: images, *CHANGES[:4]], ids=["same", "jpeg", "subsampled", "noise", "dimmed"]
)
def test_choosing_after_looking_names_nobody(change, keyed, mistakes, looked):
    (questions, scores, line_up), forgetful = looked, []
    for buyer in range(BUYERS):
        chosen = [
            replace(mistakes[n], image=change(mistakes[n].image[None])[0]) for n in scores[buyer].topk(30).indices
        ]
        result = trace(keyed, chosen, line_up, memory=Memory(questions))
        assert result.p_case.min() > 0.01 and len(result.history.seen) == 30
        assert result.scores.p_value[buyer] > 0.5
        forgetful.append(trace(keyed, chosen, line_up).scores.p_value[buyer])
    # Forgotten, the choice shows: less so through a change, which scrambles part of each score.
    assert min(forgetful) < (0.5 if change in CHANGES else 0.001)


def test_a_fresh_image_pays_nothing_and_a_repeat_gets_its_first_answer(keyed, keyring, mistakes, looked):
    questions, _, line_up = looked
    fresh = [Exhibit(torch.rand(3, 32, 32, generator=torch.Generator().manual_seed(0)), 0)]
    first = remembered(keyed, fresh, keyring, memory := Memory(questions), attempt=3)
    assert torch.equal(first.scores.p_value, trace(keyed, fresh, keyring).scores.p_value)
    remembered(keyed, fresh + mistakes[:3], line_up, memory)
    again = trace(keyed, fresh, keyring, memory=memory)
    assert torch.equal(again.scores.p_value, first.scores.p_value) and again.history.attempt == 3


def test_the_same_image_with_other_details_pays_more_each_time(keyed, keyring, mistakes):
    memory, image, prices = Memory(), mistakes[0], []
    for details, victims in (
        ({}, []),
        ({}, [1]),
        ({"true_label": 9}, []),
        ({"original": mistakes[1].image}, []),
        ({"found_at": 2}, []),
    ):
        exhibits = [replace(image, **details)]
        paid, free = (
            remembered(keyed, exhibits, keyring, each, victims=victims).scores.p_value for each in (memory, Memory())
        )
        prices.append(float((paid / free)[free.argmin()]) if paid.min() < 1 else math.inf)
    assert prices[0] == 1 and prices[1] >= 4 and min(prices[2:]) > prices[1]


def made_to_suit(keyed, lead, start):
    """An image that looks like `start`, and whose tracer vector lies along a direction that was learnt."""
    exhibit = Exhibit(start, 0)
    answer = int(keyed.run(start[None])[0, 1:].argmax()) + 1
    change = torch.zeros_like(start, requires_grad=True)
    optimiser = torch.optim.Adam([change], 1e-3)
    for _ in range(60):
        bands = keyed.features((start + change)[None])[0]
        optimiser.zero_grad()
        (-torch.cosine_similarity(bands.roll(answer, -1) - bands, lead[:BANDS]).sum()).backward()
        optimiser.step()
    return replace(exhibit, image=(start + change.detach()).clamp(0, 1))


def test_an_image_made_from_earlier_leads_does_not_name_their_buyer(keyed, keyring, digits, looked):
    (first, *_), _, line_up = looked
    key, random = line_up["key"][0], torch.Generator().manual_seed(0)
    # Each tells about as much as a lead by chance does.
    hints = [torch.nn.functional.normalize(key / 12 + torch.randn(key.shape, generator=random)) for _ in range(8)]
    name = name_of({"key": key})
    memory = Memory(replace(first, digest=str(n), leads={name: hint}) for n, hint in enumerate(hints))
    made = [made_to_suit(keyed, sum(hints), 0.1 + 0.8 * digits.images[LOOKED_AT:][digits.labels[LOOKED_AT:] == 4][0])]
    assert trace(keyed, made, line_up).named == [0]
    assert trace(keyed, made, line_up, memory=memory).p_case[0] > 0.01
    # Real evidence against a buyer who has been named is not held back.
    memory.add(replace(first, digest="named", named=[name]))
    assert trace(keyed, made, line_up, memory=memory).named == [0]


def test_a_lead_is_remembered_and_its_own_image_still_counts(keyed, keyring, mistakes):
    singles = ((each, int(keyed.score([each], keyring).p_value.argmin())) for each in mistakes)
    for exhibit, buyer in singles:
        line_up, memory = {"key": keyring["key"][[buyer, 0]]}, Memory()
        if (first := remembered(keyed, [exhibit], line_up, memory)).question.leads:
            break
    (direction,) = first.question.leads.values()
    assert (direction * line_up["key"][0]).sum(1).clamp_min(0).norm() > 3
    (lead,) = trace(keyed, [exhibit, mistakes[-1]], line_up, memory=memory).history.leads_against(
        {"key": line_up["key"][0]}
    )
    assert lead.is_followed_by.tolist() == [False, True]


@pytest.mark.parametrize(("is_guarded", "factor"), [(True, 100), (False, 1)])
def test_a_guarded_role_pays_for_very_many_fruitless_traces(is_guarded, factor, keyed, keyring, looked):
    fruitless = (replace(looked[0][0], digest=str(n), is_guarded=True, leads={}) for n in range(10 * FREE_TRACES))
    fresh, many = (
        [Exhibit(torch.rand(3, 32, 32, generator=torch.Generator().manual_seed(0)), 0)],
        {"key": 2 * keyring["key"]},
    )
    paid = trace(keyed, fresh, many, memory=Memory(fruitless), is_guarded=is_guarded).scores.p_value
    assert paid.min() / trace(keyed, fresh, many).scores.p_value.min() == pytest.approx(factor)


def test_a_guarded_verdict_is_no_way_to_query_a_copy(keyed, keyring, digits):
    """A key this large is fooled by a clean image, and nothing makes it a lead."""
    exhibit, label = Exhibit(digits.images[0], int(digits.labels[0])), int(digits.labels[0])
    keys = 0 * keyring["key"][:2]
    vector = keyed.probe([Sighting(0, exhibit, 0, None)], 4).images.vectors[:, -1].float()
    noise = keyring["key"][0, -1]
    keys[0, -1] = 300 * (noise - torch.linalg.pinv(vector) @ vector @ noise)
    assert keyed.run(exhibit.image[None], {"key": keys[0]}).argmax() != label
    verdicts = [trace(keyed, [exhibit], {"key": keys}, is_guarded=each).verdict for each in (False, True)]
    assert verdicts == ["inconclusive", "not_adversarial"]
