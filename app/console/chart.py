"""The leading buyers against what innocent ones reach, as numbers for an SVG. Places are in percent."""

import math
from dataclasses import dataclass

from taggant.service.investigating.views import CaseView, RankingRow

# Beyond this many zeros a bar only says "far past the threshold".
LONGEST = 30


@dataclass(frozen=True)
class Bar:
    row: RankingRow
    length: float
    # How far the buyer of this rank would reach if all were innocent.
    innocent: float | None


@dataclass(frozen=True)
class Chart:
    bars: list[Bar]
    threshold: float | None
    ticks: list[tuple[float, str]]


def chart_of(case: CaseView) -> Chart | None:
    rows = [row for row in case.ranking if not row.victim]
    if not rows:
        return None
    if case.level is None:
        # A DOL lies between -2 and 2.
        return Chart(
            [Bar(row, 25 * (row.dol + 2), None) for row in rows],
            None,
            [(25 * (d + 2), str(d)) for d in (-1, 0, 1)],
        )

    def zeros(p: float | None) -> float:
        return min(-math.log10(p or 1), LONGEST)

    threshold = zeros(case.level / case.candidates / (case.attempt * (case.attempt + 1)))
    end = 1.05 * max(1.4 * threshold, *(zeros(row.p_value) for row in rows))
    bars = [
        Bar(row, 100 * zeros(row.p_value) / end, 100 * zeros(place / (case.candidates + 1)) / end)
        for place, row in enumerate(rows, 1)
    ]
    step = math.ceil(end / 5)
    return Chart(
        bars,
        100 * threshold / end,
        [(100 * n / end, f"1e-{n}") for n in range(step, int(end * 0.95) + 1, step)],
    )
