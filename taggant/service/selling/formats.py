"""The files that a buyer may get beside TorchScript. Each carries the same secret, and is checked as it ships."""

from collections.abc import Callable

import torch
from torch import Tensor

from taggant.errors import CopyRejected, blaming_input
from taggant.inputs import networks
from taggant.inputs.exported import load_exported
from taggant.inputs.wrapping import PixelClassifier
from taggant.store.tables import Model
from taggant.tracing import exporting
from taggant.tracing.copies import MarkedClassifier, Predictor, as_pixels, predict
from taggant.tracing.release import agree

from ..core.site import Site

# A file, that file as it runs when loaded, and the model whose scores it must give.
Written = tuple[bytes, Predictor, Predictor]


def _blank(model: Model) -> Tensor:
    return torch.zeros(2, 3, *model.classifier_spec.size)


def _onnx(site: Site, model: Model, copy: MarkedClassifier) -> Written:
    file = exporting.as_onnx(copy, _blank(model))
    return file, exporting.load_onnx(file), copy


def _program(site: Site, model: Model, copy: MarkedClassifier) -> Written:
    file = exporting.as_program(copy, _blank(model))
    return file, load_exported(file).module(), copy


def _weights(site: Site, model: Model, copy: MarkedClassifier) -> Written:
    """For the seller's own architecture, with no tracer."""
    spec = model.classifier_spec
    file = networks.saved_weights(spec.kind, copy.classifier.get_submodule("network"))
    network = networks.with_weights(spec.kind, spec.architecture, site.files.get(model.network_file), file)
    return file, PixelClassifier(network, spec), copy.classifier


WRITERS: dict[str, Callable[[Site, Model, MarkedClassifier], Written]] = {
    "onnx": _onnx,
    "pt2": _program,
    "safetensors": _weights,
}


def checked_file(site: Site, model: Model, copy: MarkedClassifier, format: str, samples: Tensor) -> bytes:
    with blaming_input(f"this model cannot be sold as {format}"):
        file, shipped, source = WRITERS[format](site, model, copy)
        # Of other sizes than the batch that it was written with.
        agrees = all(agree(predict(shipped, few), predict(source, few)) for few in as_pixels(samples[:4]).split(3))
    if not agrees:
        raise CopyRejected(f"the {format} file does not give the scores of the model it was made from")
    return file
