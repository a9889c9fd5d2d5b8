"""The keyed tracer: steep functions of an image's DCT coefficients, read through a buyer's key."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..copies import as_pixels, batches
from ..dct import dct_basis

# The first band reads the coefficients that JPEG spares. Natural images are loud there, so it reads them
# through sines, which are steep at any size. Frequencies are shares of the highest.
WAVES_BELOW = 3 / 8
# A faint image is fooled by a faint perturbation, so its waves are steeper, down to this contrast.
LEAST_CONTRAST = 0.05
# The other two bands are linear, and favour the coefficients that natural images leave quietest. They are
# split here, because an attack with smooth probes never touches the higher ones.
SMOOTH_BELOW = 1 / 2
EMPHASIS = 1.0
# They level off at this many times a coefficient's usual size, so that sensor noise costs little accuracy.
CLIP = 6.0
ROUNDING_DEVIATION = 1 / 255 / math.sqrt(12)
# Brightness and two colour differences.
COLOURS = functional.normalize(torch.tensor([[1.0, 1, 1], [1, 0, -1], [1, -2, 1]]), dim=1)
BANDS = 3
STORED = ("colours", "rows", "columns", "wave_slope", "slopes", "amplitudes")


def fold(values: Tensor, length: int) -> Tensor:
    """Sum the last axis in strides of `length`, so that a short key can meet a long vector."""
    padded = functional.pad(values, (0, -values.shape[-1] % length))
    return padded.unflatten(-1, (-1, length)).sum(-2)


def random_signs(*shape: int) -> Tensor:
    # Public, and stored with the recipe. They only keep neighbours from adding up when folded.
    generator = torch.Generator().manual_seed(math.prod(shape))
    return torch.randint(2, shape, generator=generator, dtype=torch.int8) * 2 - 1


class Features(nn.Module):
    """Pixels to (N, bands, key length)."""

    colours: Tensor
    rows: Tensor
    columns: Tensor
    wave_slope: Tensor
    slopes: Tensor
    amplitudes: Tensor

    def __init__(self, tensors: dict[str, Tensor], key_length: int) -> None:
        super().__init__()
        for name in STORED:
            self.register_buffer(name, tensors[name].clone())
        self.key_length = key_length

    def forward(self, pixels: Tensor) -> Tensor:
        coefficients = _coefficients(pixels, self.colours, self.rows, self.columns)
        waves = (coefficients * (self.wave_slope / _contrast(pixels))).sin()
        linear = (coefficients * self.slopes).tanh()
        return fold(torch.stack([waves, linear, linear], 1) * self.amplitudes, self.key_length)


class KeyedTracer(nn.Module):
    """Class c reads the features through the key rotated by c places, so one short key serves all classes."""

    key: Tensor

    def __init__(self, features: Features, scaled_key: Tensor, classes: int) -> None:
        super().__init__()
        self.features = features
        self.register_buffer("key", scaled_key)
        self.classes = classes

    def forward(self, pixels: Tensor) -> Tensor:
        spectrum = torch.fft.rfft(self.features(pixels)).conj() * torch.fft.rfft(self.key)
        return torch.tanh(torch.fft.irfft(spectrum.sum(1))[:, : self.classes])


def fit_features(images: Tensor, wave_scale: float) -> dict[str, Tensor]:
    """Features whose bands have a length near 1 on a usual image. Sines turn a radian in `wave_scale`."""
    height, width = images.shape[2:]
    rows, columns = (torch.from_numpy(dct_basis(side)) for side in (height, width))
    coefficients = torch.cat([_coefficients(as_pixels(batch), COLOURS, rows, columns) for batch in batches(images)])
    # Grey or flat samples leave a coefficient silent. It must still bear the rounding of a saved file.
    usual = (1.48 * coefficients.abs().median(0).values).clamp_min(ROUNDING_DEVIATION)
    wave_slope = torch.cat([_contrast(as_pixels(batch)) for batch in batches(images)]).median() / wave_scale

    frequency = torch.maximum(torch.arange(height)[:, None] / height, torch.arange(width) / width)
    frequency = frequency.flatten().repeat_interleave(3)
    members = torch.stack([frequency < WAVES_BELOW, frequency < SMOOTH_BELOW, frequency >= SMOOTH_BELOW])
    favour = torch.stack([torch.ones_like(usual), usual**-EMPHASIS, usual**-EMPHASIS])
    amplitudes = functional.normalize(members * favour, dim=1) * random_signs(BANDS, len(usual))
    amplitudes[1:] *= CLIP
    return dict(zip(STORED, (COLOURS, rows, columns, wave_slope, 1 / (CLIP * usual), amplitudes), strict=True))


def _coefficients(pixels: Tensor, colours: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    # Colours lie side by side, so that they land on different places of a key when folded.
    return ((rows @ pixels @ columns.t()).permute(0, 2, 3, 1) @ colours.t()).flatten(1)


def _contrast(pixels: Tensor) -> Tensor:
    return (pixels.var((2, 3)).mean(1, keepdim=True) + LEAST_CONTRAST**2).sqrt()
