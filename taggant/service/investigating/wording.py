"""What an attempt found, in plain words."""

from collections.abc import Sequence

from taggant.store.tables import Attempt, Model

from .views import ExhibitView, RankingRow

# Somebody always ranks first. That is worth a mention only if innocent buyers seldom do as well.
LEAD_LEVEL = 0.05


def summary(attempt: Attempt, model: Model, named: Sequence[str], leader: RankingRow | None) -> str:
    if attempt.status == "failed":
        return f"The trace failed: {attempt.error}."
    if attempt.verdict is None:
        return "The trace is still running."
    if attempt.verdict == "not_adversarial":
        return "This evidence fools neither the unmarked classifier nor the leading copies, so nobody is named."
    if named:
        copies = "the copy" if len(named) == 1 else "the copies"
        return (
            f"This evidence was made on {copies} sold to {' and '.join(named)}; "
            f"the chance of naming an innocent buyer is under 1 in {1 / model.level:,.0f}."
        )
    if leader is None or leader.victim or attempt.never_downloaded:
        return "Nobody is named."
    if leader.p_value is not None and leader.p_value * attempt.candidates > LEAD_LEVEL:
        return "Nobody is named: no buyer stands out from what chance would give."
    return f"Nobody is named: {leader.buyer_name} ranks first, which is a lead and not an accusation."


def notices(attempt: Attempt, model: Model, exhibits: Sequence[ExhibitView]) -> list[str]:
    height, width = model.spec["size"]
    found = [
        f"Image {each.number} was resized to {height} x {width}, which weakens a trace."
        for each in exhibits
        if each.resized
    ]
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
    if attempt.verdict == "not_adversarial":
        return ["Check the true label, and that this is the very file that the model was given."]
    if attempt.verdict != "inconclusive":
        return []
    helps = ["More images from the same attacker: they are pooled into one verdict."]
    if not model.offer.has_p_values:
        return [*helps, f"This model uses the recipe `{model.recipe}`, which never names a buyer."]
    if not all(each.original_sha256 for each in exhibits):
        helps.append("The original image, from before the attack.")
    helps.append("The file exactly as the model got it: not resized, and not saved again as a JPEG.")
    if not attempt.victim_ids:
        helps.append("The name of the buyer whose deployment was fooled, who is then set aside.")
    return helps
