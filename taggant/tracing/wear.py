"""What cameras and files do to an honest buyer's images."""

import io
from collections.abc import Callable

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from .copies import as_pixels

# A cheap sensor in poor light, and what most sites and phones save.
SENSOR_NOISE = 0.04
JPEG_QUALITY = 75
CLEAN = "clean"


def with_noise(images: Tensor, seed: int = 0) -> Tensor:
    noise = torch.randn(images.shape, generator=torch.Generator().manual_seed(seed))
    return (as_pixels(images) + SENSOR_NOISE * noise).clamp(0, 1)


def through_jpeg(images: Tensor, quality: int = JPEG_QUALITY, subsampling: str = "4:2:0") -> Tensor:
    def through_file(image: Tensor) -> Tensor:
        Image.fromarray(image.numpy()).save(file := io.BytesIO(), "JPEG", quality=quality, subsampling=subsampling)
        return torch.from_numpy(np.array(Image.open(file)))

    levels = (as_pixels(images).detach().clamp(0, 1) * 255).round().byte().permute(0, 2, 3, 1)
    return as_pixels(torch.stack(list(map(through_file, levels))).permute(0, 3, 1, 2).contiguous())


# The conditions under which the cost of marking is measured.
CONDITIONS: dict[str, Callable[[Tensor], Tensor]] = {
    CLEAN: lambda images: images,
    "noisy": with_noise,
    "jpeg": through_jpeg,
}
