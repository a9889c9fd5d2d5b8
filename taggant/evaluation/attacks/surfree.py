"""SurFree (Maho et al., CVPR 2021): turn about the image along circles, and estimate no gradient."""

import math
from collections.abc import Generator

import numpy as np

from taggant.tracing.dct import dct_basis

from .oracle import QueryAccount, Search, bisect, noisy_start, to_8_bits

STEPS = 100
REMEMBERED_DIRECTIONS = 100
FIRST_ANGLE = math.radians(30)
ANGLE_DECAY = 0.95
WIDENING = 1.5
ANGLE_BISECTIONS = 7
LINE_BISECTIONS = 10


def surfree(account: QueryAccount, random: np.random.Generator) -> Search:
    image = account.image
    # The lowest half of the coefficients: a block of 1 / sqrt(2) of each side.
    rows, columns = (dct_basis(side)[: round(side / math.sqrt(2))] for side in image.shape[1:])
    texture = np.tanh(rows @ image @ columns.T)
    # Directions are kept as coefficients, where removing them from a new one is half the work.
    recent = np.zeros((min(REMEMBERED_DIRECTIONS, texture.size // 2), texture.size), np.float32)

    start = yield from noisy_start(image, random)
    offset = (yield from bisect(image, start, LINE_BISECTIONS, rounded=True)) - image
    angle, steps = FIRST_ANGLE, 0
    while steps < STEPS:
        drawn = texture.ravel() * (np.floor(3 * random.random(texture.size, np.float32)) - 1)
        known = recent[:steps]
        drawn -= (known @ drawn) @ known
        sideways = rows.T @ drawn.reshape(texture.shape) @ columns
        squared_distance = np.vdot(offset, offset)
        sideways -= offset * (np.vdot(sideways, offset) / squared_distance)
        sideways *= np.sqrt(squared_distance / max(np.vdot(sideways, sideways), 1e-20))

        reached = yield from _widest_angle(image, offset, sideways, angle)
        if reached is None:
            angle *= ANGLE_DECAY
            continue
        angle = min(angle / ANGLE_DECAY, 2 * FIRST_ANGLE)
        offset = _turned(offset, sideways, reached)
        recent[steps % len(recent)] = drawn / max(np.linalg.norm(drawn), 1e-10)
        steps += 1
    yield from bisect(image, image + offset, LINE_BISECTIONS, rounded=True)


def _turned(offset: np.ndarray, sideways: np.ndarray, angle: float) -> np.ndarray:
    return math.cos(angle) ** 2 * offset + math.cos(angle) * math.sin(angle) * sideways


def _widest_angle(
    image: np.ndarray, offset: np.ndarray, sideways: np.ndarray, angle: float
) -> Generator[np.ndarray, np.ndarray, float | None]:
    def query(angle: float) -> np.ndarray:
        return to_8_bits(image + _turned(offset, sideways, angle))[None]

    for good in (angle, -angle):
        if (yield query(good))[0]:
            break
    else:
        return None
    while abs(bad := good * WIDENING) < math.pi / 2 and (yield query(bad))[0]:
        good = bad
    bad = math.copysign(min(abs(bad), math.pi / 2), bad)
    for _ in range(ANGLE_BISECTIONS):
        # Stop once the distance is settled to a fifth of a percent.
        if math.cos(good) - math.cos(bad) < 0.002:
            break
        middle = (good + bad) / 2
        if (yield query(middle))[0]:
            good = middle
        else:
            bad = middle
    return good
