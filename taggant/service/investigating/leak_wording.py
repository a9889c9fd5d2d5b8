"""What an attempt found of a leaked model, in plain words."""

from collections.abc import Collection

from taggant.store.tables import Attempt, Model

from .details import Details

# A model that comes from the seller's nearly always gives a probe one of its two classes.
USUAL_FIT = 0.6


def attribution(attempt: Attempt, buyers: Collection[str]) -> str:
    evidence = "This file comes" if attempt.case.kind == "file" else "The model that gave these answers comes"
    return f"{evidence} from {'the copy' if len(buyers) == 1 else 'the copies'} sold to {' and '.join(buyers)}"


def nothing_to_weigh(attempt: Attempt, details: Details) -> str | None:
    if not attempt.exhibit_count:
        return f"The {attempt.case.probe_count:,} probes are ready, and no answer has been given."
    if attempt.case.kind == "file" and details.fitting and not details.fitting[0]:
        return "Nobody is named: no layer of this file is recognised as one of this model."
    return None


def notices(attempt: Attempt, details: Details) -> list[str]:
    if details.fitting is None:
        return []
    fitting, total = details.fitting
    if attempt.case.kind == "file":
        return [f"The file has {fitting} of the model's {total} marked layers."] * (0 < fitting < total)
    found = [f"{total:,} of the {attempt.case.probe_count:,} probes were answered."]
    if fitting < USUAL_FIT * total:
        found.append(
            f"Only {fitting:,} answers are one of the two classes that their probe lies between. The service may "
            "name its classes otherwise or change its images, or its model may not come from this one."
        )
    return found


def advice(attempt: Attempt, model: Model) -> list[str]:
    case = attempt.case
    if attempt.verdict != "inconclusive":
        return []
    if case.kind == "file":
        return ["Its answers to probes, which need no likeness of weights. Run the file where it can do no harm."]
    if attempt.exhibit_count:
        helps = ["More answers: to this case's other probes, or in a new case with more of them."]
    else:
        helps = ["A CSV with the columns file and label: what the suspect service says of each probe, or of some."]
    if model.classifier_spec.resize and not case.is_uncropped:
        helps.append("Uncropped probes, if the service resizes and crops its images as this model's buyers do.")
    return [*helps, "A case on each other version of the model that may have leaked, since probes suit only one."]
