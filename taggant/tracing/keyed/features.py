"""The keyed tracer: steep functions of an image's DCT coefficients, read through a buyer's key."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..copies import LUMA, as_pixels, batches
from ..dct import dct_basis
from .layout import LAYOUTS

# The first band reads what JPEG spares: brightness, at the lower frequencies. Natural images are loud there, so
# it reads them through sines, which are steep at any size. The second reads all colours at those frequencies,
# through sines as steep as the classifier, since an attack with smooth probes touches nothing else. The third reads
# the higher frequencies, and favours those that natural images leave quietest.
# The smooth part is this many frequencies of a side, kept within these shares of it:
# the larger an image, the smaller the share that such an attack can afford to probe.
SMOOTH_FREQUENCIES = 32
SMOOTH_SHARES = (1 / 4, 1 / 2)
# The last band levels off at this many times a coefficient's usual size. So it leads a small attack, and
# leaves a large one to the waves and the weights, which survive more.
CLIP = 1.2
ROUNDING_DEVIATION = 1 / 255 / math.sqrt(12)
# Brightness and two colour differences.
COLOURS = functional.normalize(torch.tensor([LUMA, [1, 0, -1], [1, -2, 1]]), dim=1)
CURVES = {"sine": torch.sin, "tanh": torch.tanh}
BANDS = 3
SMALL_ROTATIONS = 64
STORED = ("colours", "rows", "columns", "wave_slope", "wave_amplitudes", "slopes", "amplitudes")


def _random_signs(*shape: int) -> Tensor:
    # Public, and stored with the recipe. They only keep neighbours from adding up when folded.
    generator = torch.Generator().manual_seed(math.prod(shape))
    return torch.randint(2, shape, generator=generator, dtype=torch.int8) * 2 - 1


class Features(nn.Module):
    """Pixels to (N, bands, key length)."""

    colours: Tensor
    rows: Tensor
    columns: Tensor
    wave_slope: Tensor
    wave_amplitudes: Tensor
    slopes: Tensor
    amplitudes: Tensor

    def __init__(self, tensors: dict[str, Tensor], settings: dict[str, Any]) -> None:
        super().__init__()
        for name in STORED:
            self.register_buffer(name, tensors[name].clone())
        self.key_length, self.area = settings["key_length"], len(self.rows) * len(self.columns)
        self.least_contrast, self.fold = settings["least_contrast"], LAYOUTS[settings["key_layout"]].fold
        self.second_band = CURVES[settings["second_band"]]

    def forward(self, pixels: Tensor) -> Tensor:
        coefficients = _coefficients(pixels, self.colours, self.rows, self.columns)
        brightness = _smooth_brightness(coefficients, self.wave_amplitudes)
        phases = brightness * (self.wave_slope / _wave_stretch(brightness, self.area, self.least_contrast))
        waves = (phases.sin() * self.wave_amplitudes.flatten())[:, None]
        scaled = coefficients.flatten(1) * self.slopes
        others = torch.stack([self.second_band(scaled), scaled.tanh()], 1) * self.amplitudes
        return torch.cat([self.fold(waves, self.key_length), self.fold(others, self.key_length)], 1)


class KeyedTracer(nn.Module):
    """Class c reads the features through the key rotated by c places, so one short key serves all classes."""

    key: Tensor

    def __init__(self, features: Features, scaled_key: Tensor, classes: int) -> None:
        super().__init__()
        self.features = features
        rotations = [scaled_key.roll(-places, 1).flatten() for places in range(min(classes, SMALL_ROTATIONS))]
        self.register_buffer("key", torch.stack(rotations, 1))
        self.classes = classes

    def forward(self, pixels: Tensor) -> Tensor:
        # Plain products, which every runtime has in every precision. One matrix for 1,000 classes would be 12 MB,
        # so the key takes the small rotations and the features take the large ones.
        bands = self.features(pixels)
        rotated = torch.stack([bands.roll(start, 2) for start in range(0, self.classes, SMALL_ROTATIONS)], 1)
        return torch.tanh((rotated.flatten(2) @ self.key).flatten(1)[:, : self.classes])


def fit_features(images: Tensor, wave_scale: float, steep_scale: float, least_contrast: float) -> dict[str, Tensor]:
    """Features whose bands have a length near 1 on a usual image. The first two turn a radian in these scales."""
    height, width = images.shape[2:]
    rows, columns = (torch.from_numpy(dct_basis(side)) for side in (height, width))
    coefficients = torch.cat([_coefficients(as_pixels(batch), COLOURS, rows, columns) for batch in batches(images)])
    # Grey or flat samples leave a coefficient silent. It must still bear the rounding of a saved file.
    usual = (1.48 * coefficients.abs().median(0).values).clamp_min(ROUNDING_DEVIATION).flatten()

    down, across = _frequencies(height)[:, None], _frequencies(width)
    spared = torch.hypot(down[down[:, 0] < 1], across[across < 1]) < 1
    wave_amplitudes = spared * _random_signs(*spared.shape) / spared.sum().sqrt()
    stretches = _wave_stretch(_smooth_brightness(coefficients, spared), height * width, least_contrast)
    wave_slope = stretches.median() / wave_scale

    smooth = (torch.maximum(down, across) < 1).flatten().repeat_interleave(3)
    # Sines much steeper than the classifier would only confuse an attack, which then tells nothing.
    slopes = 1 / torch.where(smooth, (CLIP * usual).clamp(steep_scale / 2, steep_scale), CLIP * usual)
    amplitudes = CLIP * functional.normalize(torch.stack([smooth, ~smooth]) * slopes) * _random_signs(2, len(usual))
    stored = COLOURS, rows, columns, wave_slope, wave_amplitudes, slopes, amplitudes
    return dict(zip(STORED, stored, strict=True))


def smooth_part(images: Tensor) -> Tensor:
    """The coefficients that the first two bands read."""
    rows, columns = (torch.from_numpy(dct_basis(side))[_frequencies(side) < 1] for side in images.shape[2:])
    return rows @ images @ columns.T


def _frequencies(side: int) -> Tensor:
    """Scaled so that the smooth ones are those under 1."""
    least, most = SMOOTH_SHARES
    return torch.arange(side) / min(max(SMOOTH_FREQUENCIES, least * side), most * side)


def _coefficients(pixels: Tensor, colours: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    # Colours come last, so that they land on different places of a key when folded.
    return (rows @ pixels @ columns.t()).permute(0, 2, 3, 1) @ colours.t()


def _smooth_brightness(coefficients: Tensor, like: Tensor) -> Tensor:
    return coefficients[:, : like.shape[0], : like.shape[1], 0].flatten(1)


def _wave_stretch(brightness: Tensor, area: int, least_contrast: float) -> Tensor:
    """The square root of each image's contrast."""
    # Divided first, or half precision would overflow.
    return ((brightness[:, 1:] / area**0.5).square().sum(1, keepdim=True) + least_contrast**2) ** 0.25
