"""Evidence as the model sees it, in a form that a browser shows."""

from torch import Tensor

from taggant.errors import NotFound
from taggant.inputs.images import data_url, image_for, png_of
from taggant.store.tables import Case, Model

from ..core.lookup import find
from ..core.site import Site
from ..selling.loaded import recipe_of

GUESSES = 4


def preview(site: Site, model_reference: str, data: bytes, name: str) -> dict[str, object]:
    """A picture, and the unmarked classifier's best classes, among which the true label usually is."""
    with site.reading() as session:
        model = find(session, Model, model_reference)
    pixels, _ = image_for(model.classifier_spec, data, name)
    scores = recipe_of(site, model).run(pixels[None])[0]
    return {
        "picture": data_url(png_of(pixels)),
        "guesses": scores.topk(min(GUESSES, len(scores))).indices.tolist(),
    }


def picture(site: Site, case_id: str, number: int, view: str = "image") -> bytes:
    """A PNG of an exhibit's "image", of its "original", or of their "difference" at full contrast."""
    with site.reading() as session:
        case = find(session, Case, case_id)
        exhibit, spec = (
            next((each for each in case.exhibits if each.number == number), None),
            case.model.classifier_spec,
        )
    if exhibit is None or (view != "image" and not exhibit.original_sha256):
        raise NotFound("this case has no such picture")

    def pixels(digest: str | None) -> Tensor:
        return image_for(spec, site.files.get(digest or ""), exhibit.file_name)[0]

    if view != "difference":
        return png_of(pixels(exhibit.sha256 if view == "image" else exhibit.original_sha256))
    difference = pixels(exhibit.sha256) - pixels(exhibit.original_sha256)
    return png_of(0.5 + 0.5 * difference / difference.abs().max().clamp_min(1e-9))
