"""A network from an architecture's name and weights, or from a program file."""

import io
import warnings
import zipfile
from dataclasses import dataclass
from functools import cache
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from taggant.errors import InvalidInput, blaming_input
from taggant.options import NetworkKind as Kind
from taggant.tracing import torchscript

from . import own_networks
from .exported import load_exported

Weights = dict[str, Tensor]
CHECKPOINT_KEYS = ("state_dict", "model_state_dict", "model", "net", "weights")
WRAPPER_PREFIXES = ("module.", "_orig_mod.", "model.")


@dataclass(frozen=True)
class Network:
    module: nn.Module
    kind: Kind
    architecture: str | None
    # What `restore` makes it from again: safetensors, or the program as it arrived.
    stored: bytes
    # Any of size, mean, std and class_names that came with it.
    stated: dict[str, Any]
    public: bool = False


def from_program(file: bytes) -> Network:
    """Loading a program runs it, so this is for the command line alone."""
    kind = _program_kind(file)
    if kind is None:
        raise InvalidInput("the file is not TorchScript or .pt2; for weights alone, also name the architecture")
    with blaming_input("the model file cannot be loaded"):
        module = restore(kind, None, file)
    stated = {"size": _exported_size(file)} if kind == "pt2" else {}
    return Network(module, kind, None, file, stated)


def from_weights(architecture: str | None, file: bytes, allow_pickle: bool) -> Network:
    weights, stated = _read_weights(file, allow_pickle)
    architecture = architecture or stated.get("architecture")
    if not architecture:
        raise InvalidInput("the weights do not say which architecture they are for; name it")
    problems = []
    for kind, name in _libraries_with(architecture):
        try:
            module = _filled(kind, name, weights)
        except InvalidInput as problem:
            problems.append(problem)
            continue
        # Weights of one's own say nothing of their preprocessing, unless a pretrained tag is named.
        known = _timm_facts(module) if kind == "timm" and "." in name else {}
        return Network(module, kind, name, _dump(module), known | stated)
    raise problems[0]


def pretrained(architecture: str) -> Network:
    import timm

    name = architecture.removeprefix("timm/")
    if not timm.is_model(name):
        raise InvalidInput(f"timm has no pretrained model {name!r}; for any other architecture give the weights")
    with blaming_input(f"the pretrained weights of {name} could not be fetched"):
        module = timm.create_model(name, pretrained=True).eval()
    return Network(module, "timm", name, _dump(module), _timm_facts(module), public=True)


def restore(kind: Kind, architecture: str | None, stored: bytes) -> nn.Module:
    if kind == "torchscript":
        return torchscript.load_portable(stored).float()
    if kind == "pt2":
        # Guards pin the batch size of the export. Registration checks that other sizes really work.
        with warnings.catch_warnings(action="ignore"):
            return load_exported(stored).module(check_guards=False)
    assert architecture
    return _filled(kind, architecture, safetensors.torch.load(stored))


@cache
def own_crop(kind: Kind, architecture: str | None) -> tuple[float, str] | None:
    """The share of a side that its library's preprocessing keeps, and the interpolation that it resizes with."""
    if kind == "timm":
        import timm

        known = timm.get_pretrained_cfg(architecture or "")
        return (known.crop_pct, known.interpolation) if known else None
    if kind == "torchvision":
        import torchvision

        steps = torchvision.models.get_model_weights(architecture).DEFAULT.transforms()
        return steps.crop_size[0] / steps.resize_size[0], steps.interpolation.value
    return None


def is_program(file: bytes) -> bool:
    return _program_kind(file) is not None


def _program_kind(file: bytes) -> Kind | None:
    if not zipfile.is_zipfile(io.BytesIO(file)):
        return None
    names = {name.partition("/")[2] for name in zipfile.ZipFile(io.BytesIO(file)).namelist()}
    return "torchscript" if "constants.pkl" in names else "pt2" if "archive_format" in names else None


def _exported_size(file: bytes) -> list[int] | None:
    inputs = load_exported(file).example_inputs
    return list(inputs[0][0].shape[2:]) if inputs else None


def _dump(module: nn.Module) -> bytes:
    return safetensors.torch.save({name: value.contiguous().clone() for name, value in module.state_dict().items()})


def _read_weights(file: bytes, allow_pickle: bool) -> tuple[Weights, dict[str, Any]]:
    stated: dict[str, Any] = {}
    if file[8:9] == b"{":
        with blaming_input("the safetensors file cannot be read"):
            weights, stated = safetensors.torch.load(file), own_networks.description_in(file)
    elif not allow_pickle:
        raise InvalidInput("the weights must be safetensors; other model files are taken on the command line only")
    else:
        with blaming_input("the weights are neither safetensors nor a plain state dict"):
            weights = torch.load(io.BytesIO(file), map_location="cpu", weights_only=True)
            weights = next((weights[key] for key in CHECKPOINT_KEYS if isinstance(weights.get(key), dict)), weights)
    if not weights or not all(isinstance(value, Tensor) for value in weights.values()):
        raise InvalidInput(f"no state dict was found, alone or under any of {', '.join(CHECKPOINT_KEYS)}")
    while prefix := next((p for p in WRAPPER_PREFIXES if all(name.startswith(p) for name in weights)), None):
        weights = {name.removeprefix(prefix): value for name, value in weights.items()}
    return weights, stated


def _libraries_with(architecture: str) -> list[tuple[Kind, str]]:
    library, _, name = architecture.strip().rpartition("/")
    if library == "taggant" or (not library and name == "small"):
        known: dict[Kind, bool] = {"taggant": name in own_networks.BUILDERS}
    else:
        import timm
        import torchvision

        known = {
            "torchvision": name in torchvision.models.list_models(torchvision.models),
            # A colon would make timm read a hub address or a local folder.
            "timm": ":" not in name and timm.is_model(name),
        }
    found = [(kind, name) for kind, has_it in known.items() if has_it and library in ("", kind)]
    if not found:
        raise InvalidInput(f"{architecture!r} is not an architecture of torchvision or timm")
    return found


def build(kind: Kind, name: str, classes: int, **options: Any) -> nn.Module:
    if kind == "taggant":
        return own_networks.BUILDERS[name](classes)
    if kind == "timm":
        import timm

        return timm.create_model(name, num_classes=classes, **options)
    import torchvision

    with warnings.catch_warnings(action="ignore"):
        return torchvision.models.get_model(name, num_classes=classes)


def _filled(kind: Kind, name: str, weights: Weights) -> nn.Module:
    with blaming_input(f"the weights do not fit {kind}/{name}"), torch.random.fork_rng([]):
        module = build(kind, name, 2)
        expected = module.state_dict()
        if missing := [key for key in expected if key not in weights and "num_batches_tracked" not in key]:
            raise InvalidInput(f"the weights do not fit {kind}/{name}: {len(missing)} are missing, as {missing[0]}")
        # The class count is whatever the weights have where a model of two classes has a 2.
        heads = [key for key, value in expected.items() if value.shape[:1] == (2,)]
        classes = len(weights[heads[-1]])
        first = next((key for key, value in expected.items() if value.dim() == 4 and value.shape[1] == 3), None)
        grey = kind == "timm" and first is not None and weights[first].shape[1] == 1
        module = build(kind, name, classes, **({"in_chans": 1} if grey else {}))
        module.load_state_dict(weights)
    return module.eval()


def _timm_facts(module: nn.Module) -> dict[str, Any]:
    from timm.data import ImageNetInfo, infer_imagenet_subset

    config: Any = module.pretrained_cfg
    facts = {"size": list(config["input_size"][1:]), "mean": list(config["mean"]), "std": list(config["std"])}
    if subset := infer_imagenet_subset({"num_classes": module.num_classes}):
        info = ImageNetInfo(subset)
        facts["class_names"] = [info.index_to_description(index) for index in range(info.num_classes())]
    return facts
