"""The options that describe a classifier, which `models add` and `evaluate` share."""

from pathlib import Path
from typing import Annotated

from typer import Option

from taggant.errors import InvalidInput, blaming_input
from taggant.offers import DEFAULT_OFFER, OFFERS
from taggant.options import Interpolation, Preprocessing, RecipeName, preprocessing_from_text

Samples = Annotated[
    Path,
    Option(help="Labelled images that the model was not trained on: class folders, a CSV, a zip or an .npz."),
]
File = Annotated[
    Path | None, Option(help="TorchScript, .pt2, a save_pretrained folder, or what `taggant train` wrote.")
]
Architecture = Annotated[
    str | None, Option(help="A torchvision or timm name. Alone, a pretrained timm or Hugging Face model.")
]
Weights = Annotated[Path | None, Option(help="Safetensors, a state dict or a checkpoint for the architecture.")]
Size = Annotated[str | None, Option(help="The input size, as 224 or 32x48, if not the samples'.")]
Resize = Annotated[str | None, Option(help="Before the centre is cropped: the shorter side, as 256, or 256x256.")]
InterpolationName = Annotated[Interpolation | None, Option(help="How images are resized.", show_default="bilinear")]
Mean = Annotated[str | None, Option(help="Subtracted from pixels in [0, 1], as 0.485,0.456,0.406.")]
Std = Annotated[str | None, Option(help="Pixels are then divided by this.")]
Classes = Annotated[str | None, Option(help="Class names in order: between commas, or a file with one a line.")]
Recipe = Annotated[RecipeName | None, Option(help="How copies are marked.", show_default=DEFAULT_OFFER.name)]
_ALPHAS = ", ".join(f"{offer.default_alpha} under {name}" for name, offer in OFFERS.items())
Alpha = Annotated[float | None, Option(help="The tracer's weight.", show_default=_ALPHAS)]
AccuracyBudget = Annotated[float | None, Option(help="Points the average copy may lose.", show_default="0.3")]


def model_file(file: Path | None, weights: Path | None) -> bytes | Path | None:
    """A folder is given as its path."""
    if file and weights:
        raise InvalidInput("give --file or --weights, not both")
    return path.read_bytes() if (path := file or weights) and not path.is_dir() else path


def preprocessing(classes: str | None, **typed: str | None) -> Preprocessing:
    if classes and "," not in classes:
        with blaming_input("the class names cannot be read"):
            classes = Path(classes).read_text("utf-8-sig")
    return preprocessing_from_text(classes=classes, **typed)
