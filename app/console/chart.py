"""The leading buyers against the line that names one, as numbers for an SVG. Places are in percent."""

import math
from dataclasses import dataclass

from taggant.service.investigating.views import CaseView, RankingRow

# Beyond this many zeros a bar only says "far past the line".
LONGEST = 30


@dataclass(frozen=True)
class Bar:
    row: RankingRow
    length: float


@dataclass(frozen=True)
class Chart:
    bars: list[Bar]
    threshold: float | None
    ticks: list[tuple[float, str]]


def chart_of(case: CaseView) -> Chart | None:
    """A bar is past the line exactly when its buyer is named."""
    rows = [row for row in case.ranking if not row.victim and row.score is not None]
    if not rows or case.verdict == "not_adversarial":
        return None
    if case.level is None:
        # A DOL lies between -2 and 2.
        bars = [Bar(row, 25 * ((row.dol or 0) + 2)) for row in rows]
        return Chart(bars, None, [(25 * (dol + 2), str(dol)) for dol in (-1, 0, 1)])

    def zeros(p: float | None) -> float:
        return min(-math.log10(p or 1), LONGEST)

    # A copy that was never downloaded is not named, however well it matches.
    rows = [row for row in rows if row.named or (row.p_case or 1) >= case.level]
    end = 1.05 * max(1.4 * zeros(case.level), *(zeros(row.p_case) for row in rows), 0)
    step = math.ceil(end / 5)
    return Chart(
        [Bar(row, 100 * zeros(row.p_case) / end) for row in rows],
        100 * zeros(case.level) / end,
        [(100 * n / end, f"1e-{n}") for n in range(step, int(end * 0.95) + 1, step)],
    )
