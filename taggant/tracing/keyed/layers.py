"""What goes into each layer of a classifier, and the gradient that comes back to it.

Operations are watched rather than modules, because TorchScript and exported programs take neither hooks nor `vmap`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

from .. import torchscript
from ..copies import as_pixels

PRODUCTS = ("addmm", "mm", "bmm")


@dataclass(frozen=True)
class Use:
    """A weight applied to a batch. Results are shaped (images, groups, numbers, places)."""

    weight: Tensor
    images: int
    inputs: Tensor
    # A convolution's stride, padding and dilation.
    geometry: tuple[Any, ...] = ()
    groups: int = 1

    def patches(self) -> Tensor:
        """All that the weight multiplies."""
        if not self.geometry:
            return self.by_place(self.inputs).clone()
        return self.by_place(functional.unfold(self.inputs, self.weight.shape[2:], *self.geometry[::-1]))

    def filtered(self, filters: Tensor) -> Tensor:
        """The product of the patches with each filter, without the memory that they would take."""
        if not self.geometry:
            return self.by_place(self.inputs @ filters.T)
        kernels = filters.repeat(self.groups, 1).unflatten(1, self.weight.shape[1:])
        stride, padding, dilation = self.geometry
        return self.by_place(functional.conv2d(self.inputs, kernels, None, stride, padding, dilation, self.groups))

    def by_place(self, values: Tensor) -> Tensor:
        if not self.geometry:
            return values.reshape(self.images, 1, -1, values.shape[-1]).mT
        # A network may run several views of each image.
        views = values.flatten(2).unflatten(0, (self.images, -1)).unflatten(2, (self.groups, -1))
        return views.permute(0, 2, 3, 1, 4).flatten(3)


class Pass(TorchDispatchMode):
    """One run of a classifier. `read` says what to keep of each use, since a later step may overwrite its inputs."""

    def __init__(
        self, classifier: nn.Module, weights: Mapping[str, Tensor], images: Tensor, read: Callable[[str, Use], Any]
    ) -> None:
        super().__init__()
        self._weights, self._names = weights, {weight.data_ptr(): name for name, weight in weights.items()}
        self._read, self._pixels = read, as_pixels(images).detach().requires_grad_()
        self._upstream: dict[str, list[Tensor]] | None = None
        # In the order of the layers.
        self.uses: dict[str, list[tuple[Use, Any]]] = {}
        with torch.enable_grad(), torchscript.unoptimised(), self:
            self.logits: Tensor = classifier(self._pixels)

    def back(self, contrasts: Tensor) -> dict[str, list[tuple[Any, Tensor]]]:
        """For each use that these weighted sums of the logits depend on: what was kept, and its output's gradient."""
        upstream = self._upstream = {}
        # Summed here, because torch would import sympy to check the shape of a gradient that is handed in.
        with torch.enable_grad(), torchscript.unoptimised(), self:
            torch.autograd.grad((self.logits * contrasts).sum(), self._pixels, retain_graph=True)
        return {
            name: [(kept, use.by_place(each)) for (use, kept), each in zip(uses, upstream[name][::-1], strict=True)]
            for name, uses in self.uses.items()
            if len(upstream.get(name, ())) == len(uses)
        }

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        # Nothing here is compiled, and the guard against that takes a second to import.
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        operation = func.overloadpacket.__name__
        if self._upstream is None:
            self._note_use(operation, args)
        elif operation == "convolution_backward" and (name := self._name_of(args[2])):
            self._upstream.setdefault(name, []).append(args[0])
        elif operation in PRODUCTS and (name := self._name_of(args[-1])):
            self._upstream.setdefault(name, []).append(args[-2])
        # For inputs that lie by columns, autograd transposes the whole product.
        elif operation == "mm" and (name := self._name_of(args[0])):
            self._upstream.setdefault(name, []).append(args[1].T)
        return func(*args, **(kwargs or {}))

    def _note_use(self, operation: str, args: Any) -> None:
        if operation in ("convolution", "_convolution") and not args[6] and (name := self._name_of(args[1])):
            use = Use(self._weights[name], len(self._pixels), args[0], args[3:6], args[8])
        # A linear layer multiplies by its weight transposed.
        elif operation in PRODUCTS and args[-1].stride(-2) == 1 and (name := self._name_of(args[-1])):
            use = Use(self._weights[name], len(self._pixels), args[-2])
        else:
            return
        self.uses.setdefault(name, []).append((use, self._read(name, use)))

    def _name_of(self, tensor: Tensor) -> str | None:
        """A part of a weight starts where the whole does, and is not that weight."""
        name = self._names.get(tensor.data_ptr())
        if name is None:
            return None
        weight = self._weights[name]
        return name if tensor.shape[-weight.dim() :].numel() == weight.numel() else None


def layers_of(classifier: nn.Module, image: Tensor) -> tuple[dict[str, Tensor], bool]:
    """The weights of convolutions and linear layers that an answer depends on, in order, and whether a batch's
    images can be told apart in them. A linear layer that sees many places may mix the images in any order."""
    weights = {name: weight for name, weight in classifier.named_parameters() if weight.dim() in (2, 4)}
    run = Pass(
        classifier, weights, image[None], lambda _, use: bool(use.geometry) or use.inputs.shape[:-1].numel() == 1
    )
    reached = run.back(torch.ones_like(run.logits))
    return {name: weights[name] for name in reached}, all(kept for uses in reached.values() for kept, _ in uses)


class Moment:
    """The running second moment of patches, of which a large batch gives only some."""

    def __init__(self) -> None:
        self._total, self._count = torch.zeros((), dtype=torch.float64), 0

    def add(self, patches: Tensor) -> None:
        rows = some_rows(patches, 4000)
        self._total = self._total + (rows.T @ rows).double()
        self._count += len(rows)

    @property
    def matrix(self) -> Tensor:
        return self._total / self._count


def some_rows(patches: Tensor, count: int) -> Tensor:
    images, groups, _, places = patches.shape
    order = torch.randperm(images * groups * places, generator=torch.Generator().manual_seed(0))[:count]
    image, group, place = torch.unravel_index(order, (images, groups, places))
    return patches[image, group, :, place]
