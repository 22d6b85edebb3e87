"""Stretches of time, each a start and an end."""

Intervals = list[tuple[float, float]]


def uncovered(covered: Intervals, start: float, end: float) -> Intervals:
    """The parts of the time from `start` to `end` that lie outside the sorted intervals in `covered`."""
    gaps = []
    for first, last in covered:
        if first > start:
            gaps.append((start, min(first, end)))
        start = max(start, last)
    return [(first, last) for first, last in (*gaps, (start, end)) if first < last]
