"""Whether a count is too high to be chance."""

import math

_FALSE_ALARMS = 0.001


def is_beyond_chance(count: float, trials: float, expected: float, suspects: float) -> bool:
    """Whether chance would give this count to any of so many suspects less than once in a thousand times.

    It uses Hoeffding's bound (1963, theorem 1), which holds for trials with unlike odds and any outcome from 0 to 1.
    """
    if not 0 < expected < min(count, trials):
        return False
    surprise = count * math.log(count / expected)
    if count < trials:
        surprise += (trials - count) * math.log((trials - count) / (trials - expected))
    return surprise > math.log(suspects / _FALSE_ALARMS)
