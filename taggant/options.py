"""What a seller chooses about a model. Light enough to import without torch."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from . import limits
from .errors import InvalidInput
from .offers import DEFAULT_OFFER, OFFERS

if TYPE_CHECKING:
    RecipeName = str
else:
    RecipeName = Literal[tuple(OFFERS)]
Architecture = Literal["small", "resnet18", "vgg16", "resnet50", "vgg19"]
NetworkKind = Literal["taggant", "torchvision", "timm", "transformers", "torchscript", "pt2"]
Interpolation = Literal["nearest", "bilinear", "bicubic", "lanczos"]
# What a buyer may get beside TorchScript.
ExtraFormat = Literal["onnx", "pt2", "safetensors"]
CopyFormat = Literal["torchscript", ExtraFormat]
TORCHSCRIPT: CopyFormat = "torchscript"
WEIGHTS_ALONE: ExtraFormat = "safetensors"
SUFFIXES: dict[str, str] = {TORCHSCRIPT: ".pt", "onnx": ".onnx", "pt2": ".pt2", WEIGHTS_ALONE: ".safetensors"}
Side = Annotated[int, Field(ge=limits.SMALLEST_SIDE, le=limits.LARGEST_SIDE)]
ResizedSide = Annotated[int, Field(ge=limits.SMALLEST_SIDE, le=2 * limits.LARGEST_SIDE)]
Deviation = Annotated[float, Field(gt=0)]
ClassName = Annotated[str, Field(min_length=1, max_length=limits.NAME_LENGTH, pattern=r"^[^\x00-\x1f]*$")]

DEFAULT_LEVEL = 0.001
HIGHEST_LEVEL = 0.05
DEFAULT_PROBES = 1000


class Options(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class Marking(Options):
    recipe: RecipeName = DEFAULT_OFFER.name
    alpha: float | None = Field(default=None, gt=0, le=0.5, description="The tracer's weight, if not the recipe's.")
    accuracy_budget: float = Field(
        default=0.3, gt=0, le=20, description="Points of accuracy that marking may cost the average copy."
    )


class Policy(Options):
    level: float = Field(
        default=DEFAULT_LEVEL, gt=0, le=HIGHEST_LEVEL, description="The chance of a false accusation a case."
    )


class Preprocessing(Options):
    """What a model's file may not say."""

    size: tuple[Side, Side] | None = None
    mean: tuple[float] | tuple[float, float, float] | None = None
    std: tuple[Deviation] | tuple[Deviation, Deviation, Deviation] | None = None
    class_names: list[ClassName] | None = None
    resize: tuple[ResizedSide] | tuple[ResizedSide, ResizedSide] | None = None
    interpolation: Interpolation | None = None


class Resizing(Options):
    mode: Interpolation
    antialias: bool


class Framing(Options):
    """How an image of any size becomes a model's input: it is resized, and its centre is kept."""

    # The shorter side, or the height and width. Without it, the whole image is resized to the input's size.
    resize: tuple[int, ...] | None
    resizing: Resizing
    # Libraries differ on where the centre is when an odd number of pixels is cut.
    crop_rounds_down: bool = False


class ClassifierSpec(Options):
    """With the stored network, this makes a registered classifier again.

    A default is what a format meant that did not store the field, so it must never change.
    """

    kind: NetworkKind
    architecture: str | None
    size: tuple[int, int]
    mean: tuple[float, ...]
    std: tuple[float, ...]
    class_names: list[str]
    grey: bool
    gives_probabilities: bool
    # The shares of red, green and blue in what a grey model is given.
    luma: tuple[float, float, float] = (0.299, 0.587, 0.114)
    resizing: Resizing = Resizing(mode="bilinear", antialias=True)
    resize: tuple[int, ...] | None = None
    crop_rounds_down: bool = False
    # The network gives one number, for the second of two classes.
    has_one_output: bool = False

    @property
    def framing(self) -> Framing:
        return Framing(resize=self.resize, resizing=self.resizing, crop_rounds_down=self.crop_rounds_down)

    @property
    def steps(self) -> dict[str, object]:
        """For a buyer. A TorchScript copy applies the mean and std itself."""
        sizes = {"resize": self.resize or self.size, "centre_crop": self.size if self.resize else None}
        return sizes | {"interpolation": self.resizing.mode, "mean": self.mean, "std": self.std}


class Training(Options):
    """The defaults are the paper's."""

    architecture: Architecture = "small"
    size: Side | None = None
    epochs: int = Field(default=200, ge=1)
    learning_rate: float = Field(default=1e-4, gt=0)
    anneal: bool = False
    batch: int = Field(default=128, ge=2)
    flip: bool = False
    pretrained: bool = False
    seed: int = 0


# What trains the small net in minutes on a CPU.
QUICK_TRAINING = {"epochs": 20, "learning_rate": 3e-3, "anneal": True, "batch": 64}

AnyOptions = TypeVar("AnyOptions", bound=BaseModel)


def validated(kind: type[AnyOptions], values: dict[str, Any]) -> AnyOptions:
    """Options from a user's values, of which None leaves the default."""
    try:
        return kind(**{name: value for name, value in values.items() if value is not None})
    except ValidationError as error:
        raise InvalidInput(fault_in(error.errors()[0])) from None


def fault_in(error: Mapping[str, Any], field: int = 0) -> str:
    """One of pydantic's errors in a seller's words. `field` is the place of the field's name in its location."""
    name = str((error["loc"][field:] or ("request",))[0]).replace("_", " ")
    if error["type"] == "missing":
        return f"the {name} is missing"
    if error["type"] in ("float_parsing", "int_parsing"):
        wanted = "a number, with a point for decimals" if error["type"] == "float_parsing" else "a whole number"
        return f"the {name} must be {wanted}"
    problem, is_worded = re.subn(r"^(Input|String|Tuple|List|Value) should", "must", error["msg"])
    return f"the {name} {problem}" if is_worded else f"{name}: {problem}"


def preprocessing_from_text(
    size: str | None = None,
    mean: str | None = None,
    std: str | None = None,
    classes: str | None = None,
    resize: str | None = None,
    interpolation: str | None = None,
) -> Preprocessing:
    """As typed: "224" or "32x48", "0.485,0.456,0.406", and class names on lines or between commas."""
    sides, resized = (re.findall(r"[^\s,xX\u00d7]+", text or "") for text in (size, resize))
    numbers = {name: re.findall(r"[^\s,;()\[\]]+", text or "") for name, text in (("mean", mean), ("std", std))}
    for name, values in numbers.items():
        if len(values) not in (0, 1, 3):
            raise InvalidInput(f"the {name} must be one number or three, with a point for decimals")
    if bool(numbers["mean"]) != bool(numbers["std"]):
        raise InvalidInput("the mean and std must be given together")
    listed = (classes or "").strip()
    names = [name.strip() for name in (listed.splitlines() if "\n" in listed else listed.split(",")) if name.strip()]
    values_by_name = numbers | {"size": sides * 2 if len(sides) == 1 else sides, "class_names": names}
    given = values_by_name | {"resize": resized, "interpolation": interpolation}
    return validated(Preprocessing, {name: values or None for name, values in given.items()})
