"""What an attempt found, in plain words."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from taggant.store.tables import Attempt, Copy, Model

from . import leak_wording
from .details import Details
from .ranking import Ranking
from .views import ExhibitView

NUMBERS_LISTED = 8


def images_called(numbers: Collection[int]) -> str:
    *first, last = [f"{number}" for number in sorted(numbers)[:NUMBERS_LISTED]]
    if len(numbers) > NUMBERS_LISTED:
        last = f"{len(numbers) - len(first):,} more"
    return f"Images {', '.join(first)} and {last}" if first else f"Image {last}"


def summary(attempt: Attempt, model: Model, details: Details, named: Mapping[str, str], ranking: Ranking | None) -> str:
    """`named` has the buyers' names by their copies' ids. Without a ranking, no other buyer is mentioned."""
    if attempt.status == "failed":
        return f"The trace failed: {attempt.error}."
    if attempt.verdict is None and not attempt.exhibit_count:
        return "The probes are being made."
    if attempt.verdict is None:
        return "The trace is waiting for a worker." if attempt.status == "queued" else "The trace is still running."
    if named:
        chance = f"the chance of naming an innocent buyer is under 1 in {1 / model.level:,.0f}"
        return f"{_attribution(attempt, details, named)}; {chance}."
    if reason := leak_wording.nothing_to_weigh(attempt, details):
        return reason
    leaders = ranking.leaders() if ranking and not attempt.never_downloaded else []
    leader = next((row.buyer_name for row in leaders if not row.victim), None)
    victims = " and ".join(row.buyer_name for row in leaders if row.victim and row.lead)
    if attempt.verdict == "not_adversarial":
        harmless = "This evidence fools neither the unmarked classifier nor the leading copies, so nobody is named."
        has_lead = leader is not None and model.offer.has_p_values
        return (
            harmless + f" It leans toward the copy of {leader}, and may have been changed since an attack." * has_lead
        )
    if victims and ranking and ranking.matches_as_victim(model.level):
        return (
            f"Nobody is named: the evidence matches the copy of {victims}, who was given as a victim. "
            "Check where it was found. Somebody may also have made it by querying that deployment."
        )
    if leader:
        return f"Nobody is named: {leader} ranks first, which is a lead and not an accusation."
    if victims:
        return f"Nobody is named: only {victims} stands out, as a victim often does."
    if ranking and ranking.shows_leads and not attempt.never_downloaded:
        return "Nobody is named: no buyer stands out from what chance would give."
    return "Nobody is named."


def _attribution(attempt: Attempt, details: Details, named: Mapping[str, str]) -> str:
    if attempt.case.kind != "images":
        return leak_wording.attribution(attempt, dict.fromkeys(named.values()))
    numbers = defaultdict[str, set[int]](set)
    for copy_id, name in named.items():
        numbers[name].update(details.carriers.get(copy_id, range(attempt.exhibit_count)))
    counts = {name: len(each) for name, each in numbers.items()}
    if set(counts.values()) == {attempt.exhibit_count}:
        copies = "the copy" if len(named) == 1 else "the copies"
        return f"This evidence was made on {copies} sold to {' and '.join(counts)}"
    parts = [
        f"{count:,} {'was' if count == 1 else 'were'} made on the copy sold to {name}" for name, count in counts.items()
    ]
    return f"Of the {attempt.exhibit_count:,} images, {' and '.join(parts)}"


def of_named(model: Model, copies: Sequence[Copy]) -> list[str]:
    """No buyer is named, since these go into reports."""
    versions = (copy.model for copy in copies if copy.model_id != model.id)
    found = [
        f"A named copy is of another version of this model: {each.name}, version {each.version}." for each in versions
    ]
    found += [
        f"A named copy was replaced on {copy.replaced_at:%Y-%m-%d}, as a stolen one is. Somebody else may have had it."
        for copy in copies
        if copy.replaced_at
    ]
    return list(dict.fromkeys(found))


def notices(attempt: Attempt, model: Model, details: Details, resized: Sequence[int], is_for_admin: bool) -> list[str]:
    if attempt.case.kind != "images":
        return leak_wording.notices(attempt, details) + _of_copies(attempt)
    return _of_images(model, details, resized, is_for_admin) + _of_copies(attempt)


def _of_images(model: Model, details: Details, resized: Sequence[int], is_for_admin: bool) -> list[str]:
    height, width = model.spec["size"]
    held = {number: reading for carriers in details.carriers.values() for number, reading in carriers.items()}
    otherwise = {number: reading for number, reading in held.items() if reading != details.readings[number][0]}
    found = [
        f"{images_called([number for number in otherwise if otherwise[number] == way])} matched when read {way}."
        for way in dict.fromkeys(otherwise.values())
    ]
    if resized := [number for number in resized if number not in otherwise]:
        verb = "was" if len(resized) == 1 else "were"
        found.append(f"{images_called(resized)} {verb} resized to {height} x {width}, which weakens a trace.")
    if details.cut_to_8_bits:
        found.append(
            f"{images_called(details.cut_to_8_bits)} had 16 bits of colour, and only 8 were read. "
            "If the model was given all 16, give the pixels as .npy."
        )
    if details.faults:
        first = next(iter(details.faults.values()))
        found.append(f"{images_called(details.faults)} could not be read, and took no part: {first}.")
    if details.doubted:
        found.append(
            f"{images_called(details.doubted)} may have a wrong true label, which can give an innocent buyer the lead. "
            "Give what the picture shows, not what the model said."
        )
    # To anybody else this would be a way to query that buyer's copy.
    if details.harmless and is_for_admin:
        found.append(
            f"{images_called(details.harmless)} did not fool the copy of the buyer given as the place of finding."
        )
    return found


def _of_copies(attempt: Attempt) -> list[str]:
    found = []
    if attempt.damaged:
        found.append(
            f"The secrets of {len(attempt.damaged)} copies are damaged, so their buyers were not scored: "
            f"{', '.join(attempt.damaged[:10])}. Restore a backup and trace again."
        )
    if attempt.never_downloaded:
        found.append(
            "The evidence matches a copy that was never downloaded, so its buyer is not accused. "
            "Somebody may have read the seller's storage."
        )
    if attempt.unconfirmed:
        found.append(
            "No whole download of a named copy is on record: most of it was sent, or the record was restored "
            "from a backup and may be behind. Check that its buyer had the file."
        )
    return found


def advice(attempt: Attempt, model: Model, exhibits: Sequence[ExhibitView]) -> list[str]:
    """What would help."""
    if attempt.case.kind != "images":
        return leak_wording.advice(attempt, model)
    if attempt.verdict == "not_adversarial":
        return ["Check the true label, and that this is the very file that the model was given."]
    if attempt.verdict != "inconclusive":
        return []
    helps = ["More images from the same attacker, all at once: looking at them one by one first is paid for."]
    if not model.offer.has_p_values:
        return [
            "More images from the same attacker.",
            f"This model uses the recipe `{model.recipe}`, which never names a buyer.",
        ]
    if any(each.true_label is None for each in exhibits):
        helps.append("The true labels of the images that fooled the model.")
    if not all(each.found_at for each in exhibits):
        helps.append("The buyer in whose deployment each image was found.")
    if not all(each.original_sha256 for each in exhibits):
        helps.append("The original image, from before the attack.")
    helps.append("The file exactly as the model got it: not resized, and not saved again as a JPEG.")
    return helps
