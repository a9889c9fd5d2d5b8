"""What a seller chooses about a model. Light enough to import without torch."""

import re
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
NetworkKind = Literal["taggant", "torchvision", "timm", "torchscript", "pt2"]
Side = Annotated[int, Field(ge=limits.SMALLEST_SIDE, le=limits.LARGEST_SIDE)]
Deviation = Annotated[float, Field(gt=0)]
ClassName = Annotated[str, Field(min_length=1, max_length=limits.NAME_LENGTH, pattern=r"^[^\x00-\x1f]*$")]

DEFAULT_LEVEL = 0.001
HIGHEST_LEVEL = 0.05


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


class Resizing(Options):
    """As torch's `interpolate` takes them."""

    mode: Literal["bilinear", "bicubic"]
    antialias: bool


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
        first = error.errors()[0]
        raise InvalidInput(f"{first['loc'][0]}: {first['msg']}") from None


def preprocessing_from_text(size: str | None, mean: str | None, std: str | None, classes: str | None) -> Preprocessing:
    """As typed: "224" or "32x48", "0.485,0.456,0.406", and class names on lines or between commas."""
    sides = re.findall(r"[^\s,xX]+", size or "")
    numbers = {name: re.findall(r"[^\s,;()\[\]]+", text or "") for name, text in (("mean", mean), ("std", std))}
    for name, values in numbers.items():
        if len(values) not in (0, 1, 3):
            raise InvalidInput(f"{name} must be one number or three, with a point for decimals")
    if bool(numbers["mean"]) != bool(numbers["std"]):
        raise InvalidInput("mean and std must be given together")
    listed = (classes or "").strip()
    names = [name.strip() for name in (listed.splitlines() if "\n" in listed else listed.split(",")) if name.strip()]
    values_by_name = numbers | {"size": sides * 2 if len(sides) == 1 else sides, "class_names": names}
    return validated(Preprocessing, {name: values or None for name, values in values_by_name.items()})
