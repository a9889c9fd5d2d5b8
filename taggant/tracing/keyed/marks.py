"""Secret noise in the classifier's weights, which traces a buyer who cuts the tracer off."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from .layers import Pass, Use
from .layout import LAYOUTS, Layout

# An attack moves every pixel alike, so each place of an image tells about as much, whatever its gradient and its
# contrast. Places are evened out down to this share of the average.
FAINT_PLACE = 0.15


@dataclass(frozen=True)
class LayerMark:
    """A key's numbers, one for each output and filter, times `scales`, times `filters`, are added to the weight."""

    name: str
    # With secret signs, without which a buyer could add up the repeats of a key and take it out again.
    scales: Tensor
    filters: Tensor


@dataclass(frozen=True)
class Mark:
    """A fixed linear map from one row of a key to changes of weights."""

    layers: Sequence[LayerMark]
    # Directions of a key that are left out, because all images share them: they cost most, and tell least.
    common: Tensor

    @classmethod
    def stored(cls, prefix: str, names: Sequence[str], tensors: dict[str, Tensor], key_length: int) -> "Mark":
        def layer(index: int, name: str) -> LayerMark:
            signs, scales, filters = (tensors[f"{prefix}.{index}.{part}"] for part in ("signs", "scales", "shaping"))
            return LayerMark(name, signs * scales[:, None], filters)

        common = tensors.get(f"{prefix}.common", torch.zeros(0, key_length))
        return cls([layer(*each) for each in enumerate(names)], common)

    def tensors(self, prefix: str) -> dict[str, Tensor]:
        stored = {f"{prefix}.common": self.common}
        for index, layer in enumerate(self.layers):
            parts = {"signs": layer.scales.sign().char(), "scales": layer.scales[:, 0].abs(), "shaping": layer.filters}
            stored |= {f"{prefix}.{index}.{part}": tensor for part, tensor in parts.items()}
        return stored

    def without_common(self, vectors: Tensor) -> Tensor:
        return vectors - vectors @ self.common.T @ self.common


@dataclass(frozen=True)
class Marks:
    """One mark for each of the last rows of a key, and the way back from an image to those rows."""

    classifier: nn.Module
    weights: dict[str, Tensor]
    rows: Sequence[Mark]
    layout: Layout
    key_length: int
    takes_batches: bool

    @classmethod
    def stored(cls, classifier: nn.Module, settings: dict[str, Any], tensors: dict[str, Tensor]) -> "Marks":
        length, parameters = settings["key_length"], dict(classifier.named_parameters())
        lists = {"mark": settings["marked_layers"], "deep": settings["deep_layers"]}
        rows = [Mark.stored(prefix, names, tensors, length) for prefix, names in lists.items() if names is not None]
        weights: dict[str, Tensor] = {layer.name: parameters[layer.name] for row in rows for layer in row.layers}
        takes_batches = settings["takes_batches"] or all(weight.dim() == 4 for weight in weights.values())
        return cls(classifier, weights, rows, LAYOUTS[settings["key_layout"]], length, takes_batches)

    @contextmanager
    def applied(self, keys: Tensor) -> Iterator[None]:
        """Mark the classifier in place for a while: far cheaper than copying it."""
        unmarked = {name: weight.data for name, weight in self.weights.items()}
        try:
            for key, row in zip(keys, self.rows, strict=True):
                sizes = [layer.scales.numel() for layer in row.layers]
                pieces = self.layout.spread(row.without_common(key), sum(sizes)).split(sizes)
                for layer, piece in zip(row.layers, pieces, strict=True):
                    weight, numbers = self.weights[layer.name], piece.view_as(layer.scales) * layer.scales
                    weight.data = weight.data.flatten(1).addmm(numbers, layer.filters).view(weight.shape)
            yield
        finally:
            for name, values in unmarked.items():
                self.weights[name].data = values

    def directions(self, images: Tensor, contrasts: Tensor) -> Tensor:
        """The keys that would raise each weighted sum of an image's logits: (images, contrasts, rows, key length).

        Each is as long as that sum's gradient.
        """
        totals = torch.zeros(2, *contrasts.shape[:2], len(self.rows), self.key_length)
        for row, start, gradients in self.gradients(images, contrasts):
            shifted = functional.pad(gradients, (start % self.key_length, 0))
            totals[:, :, :, row] += self.layout.fold(shifted, self.key_length)
        for row, mark in enumerate(self.rows):
            totals[:, :, :, row] = mark.without_common(totals[:, :, :, row])
        plain, evened = totals
        return functional.normalize(evened, dim=3) * plain.norm(dim=3, keepdim=True)

    def gradients(self, images: Tensor, contrasts: Tensor) -> Iterator[tuple[int, int, Tensor]]:
        """For each row and layer: where its numbers start in the spread key, and their gradients.

        Those are shaped (2, images, contrasts, numbers): as they are, and with the places of the image evened out.
        """
        if not self.weights:
            return
        filters = [{layer.name: layer.filters for layer in row.layers} for row in self.rows]

        def read(name: str, use: Use) -> list[tuple[Tensor, Tensor] | None]:
            filtered = [use.filtered(each[name])[:, None] if name in each else None for each in filters]
            return [None if each is None else (each, _evening(each)) for each in filtered]

        run = Pass(self.classifier, self.weights, images, read)
        reached = [run.back(each) for each in contrasts.unbind(1)]
        for row, mark in enumerate(self.rows):
            start = 0
            for layer in mark.layers:
                uses = [
                    (alike[0][0][row], torch.stack([upstream for _, upstream in alike], 1))
                    for alike in zip(*(each.get(layer.name, ()) for each in reached), strict=True)
                ]
                yield row, start, _layer_gradients(layer, uses, contrasts.shape[:2])
                start += layer.scales.numel()


def _layer_gradients(
    layer: LayerMark, uses: Sequence[tuple[tuple[Tensor, Tensor], Tensor]], sums: Sequence[int]
) -> Tensor:
    plain, evened = both = torch.zeros(2, *sums, *layer.scales.shape)
    for (filtered, evening), upstream in uses:
        scaled = upstream.mul_(layer.scales[:, 0].abs().view(upstream.shape[2], -1, 1))
        plain += _by_filter(scaled, filtered)
        evened += _by_filter(scaled.mul_(evening * _evening(scaled)), filtered)
    plain, evened = both = both.mul_(layer.scales.sign()).flatten(3)
    evened *= plain.norm(dim=2, keepdim=True) / evened.norm(dim=2, keepdim=True).clamp_min(1e-12)
    return both


def _by_filter(outputs: Tensor, filtered: Tensor) -> Tensor:
    """Summed over the places: (images, contrasts, outputs, filters)."""
    return torch.einsum("icgop,igfp->icgof", outputs, filtered[:, 0]).flatten(2, 3)


def _evening(values: Tensor) -> Tensor:
    """For values shaped (images, contrasts, groups, numbers, places)."""
    energy = values.square().sum((2, 3), keepdim=True)
    return (energy / energy.mean(4, keepdim=True).clamp_min(1e-30) + FAINT_PLACE).rsqrt()
