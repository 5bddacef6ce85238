"""How sure a median is."""

import math
import statistics
from collections.abc import Sequence


def with_interval(samples: Sequence[float], digits: int) -> str:
    """The median, and its 95% confidence interval by ranks, which assumes no distribution."""
    ordered, count = sorted(samples), len(samples)
    outside = max(0, math.floor(count / 2 - 0.98 * math.sqrt(count)))
    low, high = ordered[outside], ordered[-1 - outside]
    return f"{statistics.median(ordered):.{digits}f} (95%: {low:.{digits}f} to {high:.{digits}f})"
