"""Image classifiers of the transformers library. Only JSON and weights are read, and never a model's own code."""

import json
import tempfile
from itertools import product
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from taggant.errors import InvalidInput, blaming_input
from taggant.options import Framing, Interpolation, Resizing

from . import own_networks
from .framing import framed, shorter_side_for
from .images import to_bytes
from .weights import QUANTISED, Weights, read_weights

CONFIG, PROCESSOR = "config.json", "preprocessor_config.json"
# By Pillow's numbers.
INTERPOLATIONS: dict[int, Interpolation] = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}
# The mean difference from the processor's own pixels that rounding to 8 bits explains.
ROUNDING = 0.7 / 255


class Logits(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixels: Tensor) -> Tensor:
        return self.model(pixel_values=pixels).logits


def fetch(name: str) -> Path:
    _library()
    from huggingface_hub import snapshot_download

    with blaming_input(f"{name} could not be fetched from the Hugging Face Hub"):
        return Path(snapshot_download(name, allow_patterns=[CONFIG, PROCESSOR, "model*.safetensors"]))


def read_folder(folder: Path) -> tuple[bytes, dict[str, Any], dict[str, str]]:
    """What `restore` takes, the preprocessing and class names, and the files that `from_pretrained` also needs."""
    if lacking := [name for name in (CONFIG, PROCESSOR) if not (folder / name).is_file()]:
        raise InvalidInput(f"the model has no {lacking[0]}; save it and its image processor with save_pretrained")
    weights = Weights()
    for file in sorted(folder.glob("model*.safetensors")) or sorted(folder.glob("pytorch_model*.bin")):
        weights |= read_weights(file.read_bytes(), allow_pickle=file.suffix == ".bin")[0]
    if not weights:
        raise InvalidInput("the model has no model.safetensors")
    with blaming_input(f"the model's {CONFIG} cannot be read"):
        companions = {name: (folder / name).read_text("utf-8") for name in (CONFIG, PROCESSOR)}
        config = json.loads(companions[CONFIG], object_hook=_without_code)
        names = [name for _, name in sorted((int(index), name) for index, name in config.get("id2label", {}).items())]
    if "quantization_config" in config:
        raise InvalidInput(QUANTISED)
    # The library makes up names for a model that was given none.
    is_named = len(names) > 1 and names != [f"LABEL_{index}" for index in range(len(names))]
    with blaming_input("the model's image processor cannot be run"):
        stated = _steps_of(_library().AutoImageProcessor.from_pretrained(folder, trust_remote_code=False))
    return (
        own_networks.described_weights(weights, config),
        stated | ({"class_names": names} if is_named else {}),
        companions,
    )


def restore(stored: bytes) -> nn.Module:
    transformers, config = _library(), own_networks.description_in(stored)
    known = transformers.models.auto.modeling_auto.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES
    offered = known.get(config.get("model_type"), ())
    names = {offered} if isinstance(offered, str) else set(offered)
    name = next(iter(config.get("architectures") or sorted(names)), None)
    # That wrapper would let a configuration name any address for timm to fetch.
    if name not in names - {"TimmWrapperForImageClassification"}:
        raise InvalidInput(f"{name or config.get('model_type')} is not one of transformers' own image classifiers")
    kind = getattr(transformers, name)
    with blaming_input(f"the weights do not fit {name}"), torch.random.fork_rng([]):
        model, loaded = kind.from_pretrained(
            None,
            config=kind.config_class.from_dict(config),
            state_dict=safetensors.torch.load(stored),
            dtype=torch.float32,
            attn_implementation="eager",
            output_loading_info=True,
        )
    # The library would fill these with random numbers.
    if missing := sorted(loaded["missing_keys"]):
        raise InvalidInput(f"the weights do not fit {name}: {len(missing)} are missing, as {missing[0]}")
    return Logits(model).eval()


def saved_weights(network: Any) -> bytes:
    """Under the names that `from_pretrained` reads, which are not always those of the modules."""
    with tempfile.TemporaryDirectory() as folder:
        network.model.save_pretrained(folder)
        return Path(folder, "model.safetensors").read_bytes()


def _library() -> Any:
    try:
        import transformers
    except ImportError:
        raise InvalidInput("a Hugging Face model needs an extra: pip install 'taggant[transformers]'") from None
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    return transformers


def _without_code(fields: dict[str, Any]) -> dict[str, Any]:
    """These can name a repository whose code the library would fetch and run."""
    return {
        name: value
        for name, value in fields.items()
        if not (name.startswith("_") or "implementation" in name or name in ("auto_map", "transformers_weights"))
    }


def _steps_of(processor: Any) -> dict[str, Any]:
    """Each processor gives its settings its own meaning, so the likely meanings are tried against what it does."""
    generator, settings = torch.Generator().manual_seed(0), processor.to_dict()
    clouds = functional.interpolate(torch.rand(1, 3, 50, 70, generator=generator), (301, 431), mode="bilinear")
    photo = to_bytes(clouds[0])
    given = processor(Image.fromarray(photo), return_tensors="pt")["pixel_values"]
    mean, std = (settings["image_mean"], settings["image_std"]) if settings.get("do_normalize") else (0, 1)
    mean, std = (torch.tensor(each, dtype=torch.float64).view(-1, 1, 1) for each in (mean, std))
    size, interpolation = list(given.shape[2:]), INTERPOLATIONS.get(int(settings.get("resample", 2)), "bilinear")
    sides = [side for side in map(settings["size"].get, ("shortest_edge", "height", "width")) if side]
    shares = (1, settings.get("crop_pct") or 224 / 256)
    resizes = [tuple(shorter_side_for([side], share)[0] for side in sides) for share in shares]
    pixels = torch.from_numpy(photo).permute(2, 0, 1)[None]
    for resize, is_square in product(resizes, (False, True)):
        resize = (resize * 2)[:2] if is_square else resize
        framing = Framing(resize=resize, resizing=Resizing(mode=interpolation, antialias=True), crop_rounds_down=True)
        if min(resize) >= min(size) and (framed(pixels, size, framing) - given * std - mean).abs().mean() < ROUNDING:
            steps = {"size": size, "resize": resize, "interpolation": interpolation, "crop_rounds_down": True}
            return steps | {"mean": mean.flatten().tolist(), "std": std.flatten().tolist()}
    raise InvalidInput(
        f"its {type(processor).__name__} does more than resize, crop and normalise; "
        "give the model as TorchScript that takes RGB pixels and does the rest itself"
    )
