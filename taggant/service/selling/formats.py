"""The files that a buyer may get beside TorchScript. Each carries the same secret, and is checked as it ships."""

from collections.abc import Callable

import torch
from torch import Tensor

from taggant.errors import CopyRejected
from taggant.inputs import networks
from taggant.inputs.wrapping import PixelClassifier
from taggant.store.tables import Model
from taggant.tracing import Recipe, Secret
from taggant.tracing.copies import predict

from ..core.site import Site

TOLERANCE = 1e-4


def marked_weights(site: Site, model: Model, recipe: Recipe, secret: Secret, images: Tensor) -> bytes:
    """For the seller's own architecture, with no tracer."""
    spec, marked = model.classifier_spec, recipe.build(secret).classifier
    file = networks.saved_weights(spec.kind, marked.get_submodule("network"))
    network = networks.with_weights(spec.kind, spec.architecture, site.files.get(model.network_file), file)
    shipped = predict(PixelClassifier(network, spec), images)
    if not torch.allclose(shipped, predict(marked, images), atol=TOLERANCE, rtol=TOLERANCE):
        raise CopyRejected("the safetensors file does not give the scores of the model it was made from")
    return file


WRITERS: dict[str, Callable[[Site, Model, Recipe, Secret, Tensor], bytes]] = {"safetensors": marked_weights}
