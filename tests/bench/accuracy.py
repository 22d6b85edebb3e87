"""The sampler's error, and that of one reading every 30 s, on loads whose truth is known."""

import bisect
import io
import math
import re
import statistics
from itertools import accumulate

from bench.timing import Row
from slurm_gpustats.formats.logs.reader import LogReader
from slurm_gpustats.formats.logs.timing import Timing
from slurm_gpustats.model.metrics import UTIL
from support import machine
from support.gpus import GIB, a100
from support.measuring import Bench

PEER_SECONDS = 30
PERIODS = (0.25, 0.5, 1, 2, 5, 10, 30, 60)


def measure(lab):
    with machine.temporary_folder() as folder:
        bench = Bench(lab.library, folder / "scenario")
        periodic = [[(0.3 * period, 100), (0.7 * period, 0)] * round(1800 / period) for period in PERIODS]
        yield error_row(f"{len(periodic)} periodic loads", bench, periodic)
        if lab.options.logs:
            real = [steps for path in sorted(lab.options.logs.iterdir()) if (steps := steps_of(path))]
            yield error_row(f"{len(real)} real logs", bench, real)
        watts = [
            bench.gpu(a100("GPU-a", watts=[(0.3 * p, 400), (0.7 * p, 100)]), 30)["energy_joules"] for p in PERIODS[:-1]
        ]
    worst = max(abs(joules / (190 * 30) - 1) for joules in watts)
    yield Row("Error of energy, 30 s jobs, worst", f"{worst:.2%}", target="≤ 2%", met=worst <= 0.02)


def error_row(what, bench, loads):
    ours, theirs = [], []
    for steps in loads:
        ends = list(accumulate(seconds for seconds, _ in steps))
        truth = sum(seconds * value for seconds, value in steps) / ends[-1]
        gpu = bench.gpu(a100("GPU-a", util=steps, memory=GIB), ends[-1])
        assert not gpu["doubts"], f"an honest card was doubted: {gpu['doubts']}"
        ours.append(abs(gpu[UTIL]["mean"] - truth))
        # A peer's first reading can fall anywhere, so its error is the mean over 100 such starts.
        starts = [(start + 0.37) * min(PEER_SECONDS, ends[-1]) / 101 for start in range(100)]
        means = [
            statistics.mean(
                steps[bisect.bisect(ends, start + later)][1]
                for later in range(0, int(ends[-1] - start) + 1, PEER_SECONDS)
            )
            for start in starts
        ]
        theirs.append(statistics.mean(abs(mean - truth) for mean in means))
    ours_text, theirs_text = (f"{statistics.mean(each):.2f} / {max(each):.2f} points" for each in (ours, theirs))
    return Row(
        f"Error of mean utilisation, {what}, mean / worst",
        ours_text,
        f"every 30 s: {theirs_text}",
        "",
        "≤ 0.5 points",
        max(ours) <= 0.5,
    )


def steps_of(path):
    """The first GPU's utilisation. Without a header, it is the first column in %; without times, rows are 1 s apart."""
    content = path.read_bytes()
    first = content.decode(errors="replace").splitlines()[0]
    columns = None
    if re.match(r"\d", first):
        cells = first.split(", ")
        util = next(position for position, cell in enumerate(cells) if cell.endswith("%"))
        columns = ",".join(
            "utilization.gpu" if n == util else "timestamp" if ":" in cell else "_" for n, cell in enumerate(cells)
        )
    interval = None if "timestamp" in (columns or first) else 1.0
    parts = list(Timing(LogReader(io.BytesIO(content), columns, None, not interval), interval, None))
    first_gpu = [each for each in parts if each.gpu == parts[0].gpu and UTIL in each.rows.values]
    steps = [pair for each in first_gpu for pair in zip(each.end - each.start, each.rows.values[UTIL], strict=True)]
    return [(float(seconds), float(value)) for seconds, value in steps if seconds and not math.isnan(value)]
