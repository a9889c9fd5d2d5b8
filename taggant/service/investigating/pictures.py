"""Evidence as the model sees it, in a form that a browser shows."""

from collections.abc import Sequence

from torch import Tensor

from taggant.errors import NotFound
from taggant.inputs.framing import resized
from taggant.inputs.images import data_url, decode_image, png_of
from taggant.inputs.readings import readings_of
from taggant.store.tables import Model, StoredExhibit
from taggant.tracing.truth import beliefs, unlikely_labels

from ..core.lookup import find
from ..core.site import Site
from ..selling.loaded import recipe_of
from .cases import attempt_of, exhibit_views
from .decoding import file_of
from .details import details_of
from .exhibits import exhibits_at, reading_exhibits

GUESSES = 4
# Of the whole file, for drawing a box on.
PREVIEW_SIDE = 480


def preview(site: Site, model_reference: str, data: bytes, name: str) -> dict[str, object]:
    """A picture and its size, the likeliest true labels, and those that would look like slips."""
    with site.reading() as session:
        model = find(session, Model, model_reference)
    run, pixels = recipe_of(site, model).run, next(iter(readings_of(model.classifier_spec, data, name).values()))[None]
    believed, whole = beliefs(run, pixels, run(pixels))[0], decode_image(data, name)[None]
    shrinking = min(1, PREVIEW_SIDE / max(whole.shape[2:]))
    return {
        "picture": data_url(png_of(resized(whole, [max(1, round(side * shrinking)) for side in whole.shape[2:]])[0])),
        "height": whole.shape[2],
        "width": whole.shape[3],
        "guesses": believed.topk(min(GUESSES, len(believed))).indices.tolist(),
        "unlikely": unlikely_labels(run, pixels)[0].nonzero().flatten().tolist(),
    }


def pictures(
    site: Site, case_id: str, attempt_number: int | None, numbers: Sequence[int], view: str = "image"
) -> list[bytes]:
    """PNGs of each exhibit's "image", its "original", or their "difference" at full contrast, as it was read."""
    with site.reading() as session:
        attempt = attempt_of(session, case_id, attempt_number)
        query = exhibits_at(attempt.case_id, attempt.number).where(StoredExhibit.number.in_(numbers))
        stored, spec = session.scalars(query).all(), attempt.case.model.classifier_spec
        views = exhibit_views(session, attempt, details_of(site, attempt), stored)
    lacks_view = view != "image" and not all(each.original_sha256 for each in stored)
    if attempt.case.kind != "images" or len(stored) < len(numbers) or lacks_view:
        raise NotFound("this case has no such picture")
    found = []
    with reading_exhibits(site) as read:
        for each, shown in zip(stored, views, strict=True):
            exhibit, names = file_of(site, read, each).decoded(spec)
            reading = exhibit.readings[names.index(shown.reading) if shown.reading in names else 0]
            found.append(png_of(reading.image if view == "image" else _beside(reading.image, reading.original, view)))
    return found


def _beside(image: Tensor, original: Tensor | None, view: str) -> Tensor:
    assert original is not None
    difference = image - original
    return original if view == "original" else 0.5 + 0.5 * difference / difference.abs().max().clamp_min(1e-9)
