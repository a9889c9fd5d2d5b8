"""QEBA (Li et al., CVPR 2020): HopSkipJump with its probes drawn from the lowest block of DCT coefficients."""

import itertools
import math

import numpy as np

from taggant.tracing.dct import dct_basis

from .oracle import QueryAccount, Search, bisect, noisy_start

PROBES = 40
PROBE_RADIUS = 0.01
BISECTIONS = 12


def qeba(account: QueryAccount, random: np.random.Generator) -> Search:
    image = account.image
    # Half of each side for small images, a quarter for large ones.
    shrink = 2 if min(image.shape[1:]) <= 64 else 4
    rows, columns = (dct_basis(side)[: side // shrink] for side in image.shape[1:])

    def to_pixels(coefficients: np.ndarray) -> np.ndarray:
        wide = coefficients.reshape(-1, len(columns)) @ columns
        return (rows.T @ wide.reshape(-1, len(rows), wide.shape[-1])).reshape(-1, *image.shape)

    point = yield from noisy_start(image, random)
    for round_ in itertools.count(1):
        point = yield from bisect(image, point, BISECTIONS)
        distance = float(np.linalg.norm(point - image))
        # The last round is cut to leave enough for its step and its bisection.
        count = min(int(PROBES * math.sqrt(round_)), account.budget - account.queries - 2 * BISECTIONS)
        if count < 2:
            return
        directions = random.standard_normal((count, 3 * len(rows) * len(columns)), np.float32)
        directions /= np.sqrt(np.einsum("ij,ij->i", directions, directions))[:, None]
        probes = to_pixels(directions * (PROBE_RADIUS * distance))
        probes += point
        outcomes = 2 * (yield probes.clip(0, 1, out=probes)).astype(np.float32) - 1
        if abs(outcomes.mean()) < 1:
            outcomes -= outcomes.mean()
        gradient = to_pixels(outcomes @ directions)[0]
        step = gradient * (distance / math.sqrt(round_) / np.linalg.norm(gradient))
        while not (yield (moved := (point + step).clip(0, 1))[None])[0]:
            step /= 2
        point = moved
