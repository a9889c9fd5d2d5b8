"""How a case's exhibits change from one attempt to the next, and how to say so."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from taggant.errors import InvalidInput, NotFound

from .uploads import Facts
from .wording import images_called

# By their numbers.
Exhibits = dict[int, Facts]
# The columns that an investigator may put right, in a seller's words.
WORDS = {
    "sha256": "file",
    "true_label": "true label",
    "attacked_label": "attacked label",
    "original_sha256": "original",
    "found_at": "place of finding",
    "box": "box",
}
WHERE = ("file_name", "file", "member")
COLUMNS = (*WORDS, *WHERE)


def added_to(held: Exhibits, last_number: int, added: Sequence[Facts]) -> Exhibits:
    """A file that the case holds already is the same exhibit, and what is now said of it prevails."""
    result, numbers = dict(held), defaultdict(list)
    for number, facts in held.items():
        numbers[facts["sha256"]].append(number)
    for facts in added:
        # Another box on one screenshot is another image.
        alike = [
            each
            for each in numbers[facts["sha256"]]
            if held[each]["box"] in (None, facts.get("box", held[each]["box"]))
        ]
        if alike:
            numbers[facts["sha256"]].remove(alike[0])
            result[alike[0]] = held[alike[0]] | {name: value for name, value in facts.items() if name not in WHERE}
        else:
            last_number += 1
            result[last_number] = dict.fromkeys(COLUMNS) | facts
    return result


def corrected(held: Exhibits, numbers: Sequence[int], facts: Facts | None) -> Exhibits:
    """Without `facts` they are withdrawn. Without numbers, all are corrected."""
    if missing := [number for number in numbers if number not in held]:
        raise NotFound(f"this case holds no image {missing[0]}")
    if facts is not None:
        return held | {number: held[number] | facts for number in numbers or held}
    if not numbers:
        raise InvalidInput("give the numbers of the images to withdraw")
    return {number: held[number] for number in held.keys() - set(numbers)}


def differences(
    before: Exhibits, after: Exhibits, were_victims: Collection[str], victims: Collection[str], classes: Sequence[str]
) -> list[str]:
    """No buyer is named, since these go into reports."""
    happened = defaultdict(list)
    for number in sorted(before.keys() | after.keys()):
        if number not in before or number not in after:
            happened["added" if number in after else "withdrawn"].append(number)
            continue
        for column, word in WORDS.items():
            old, new = before[number][column], after[number][column]
            if old != new:
                verb = "given" if old is None else "withdrawn" if new is None else "corrected"
                is_named = column.endswith("label") and verb == "corrected"
                happened[f"{word} {verb}" + (f" from {classes[old]} to {classes[new]}" if is_named else "")].append(
                    number
                )
    lines = [f"{images_called(numbers)}: {what}." for what, numbers in happened.items()]
    lines += ["A victim was given."] * bool(set(victims) - set(were_victims))
    return lines + ["A victim was withdrawn."] * bool(set(were_victims) - set(victims))
