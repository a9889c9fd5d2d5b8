"""Each image's own gradient for some weights, from one backward pass over a batch."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode


def gradients_by_image(values: Tensor, weights: Sequence[Tensor]) -> list[Tensor]:
    """Each shaped (images, outputs, inputs). With several images, the weights must be those of convolutions."""
    if len(values) == 1:
        whole = torch.autograd.grad(values.sum(), weights, retain_graph=True, materialize_grads=True)
        return [gradient.flatten(1)[None] for gradient in whole]
    with _Splitter(weights, len(values)) as splitter:
        torch.autograd.grad(values.sum(), weights, retain_graph=True, allow_unused=True)
    return list(splitter.gradients.values())


class _Splitter(TorchDispatchMode):
    """Watches operations, because TorchScript and exported programs take neither hooks nor `vmap`."""

    def __init__(self, weights: Sequence[Tensor], images: int) -> None:
        super().__init__()
        self.gradients = {each.data_ptr(): torch.zeros(images, len(each), each[0].numel()) for each in weights}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        # Nothing here is compiled, and the guard against that takes a second to import.
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not torch.ops.aten.convolution_backward.default or args[2].data_ptr() not in self.gradients:
            return func(*args, **(kwargs or {}))
        upstream, inputs, weight, _, stride, padding, dilation, *_, wanted = args
        patches = functional.unfold(inputs, weight.shape[2:], dilation, padding, stride)
        total = self.gradients[weight.data_ptr()]
        total += (upstream.flatten(2) @ patches.mT).unflatten(0, (len(total), -1)).sum(1)
        return func(*args[:-1], [True, False, False])[0] if wanted[0] else None, torch.zeros_like(weight), None
