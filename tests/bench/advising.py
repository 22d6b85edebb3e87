"""The advice's back-test, on simulated years."""

from bench.timing import Row
from slurm_gpustats.advice.backtest import backtest
from slurm_gpustats.settings.site import FindingSettings
from support.simulated_year import simulated_year

SEEDS = range(1, 11)


def measure(lab):
    years = [backtest(simulated_year(seed), FindingSettings()) for seed in SEEDS]
    for rows in zip(*(year.rows for year in years), strict=True):
        ratios = [row["slack_after"] / row["slack_before"] for row in rows]
        shares = [f"{_span([row[f'slack_{when}_percent'] for row in rows], 0)}%" for when in ("after", "before")]
        what = f"Slack in {rows[0]['resource']}"
        yield Row(what, f"{shares[0]} of requests", shares[1], f"{_span(ratios, 2)}×", "≤ 0.5×", max(ratios) <= 0.5)
    ended = [year.would_run_out_percent for year in years]
    runs = f"{sum(year.runs for year in years):,} runs"
    yield Row("Runs that would run out", f"{_span(ended, 2)}%", runs, "", "< 1%", max(ended) < 1)


def _span(values, digits):
    return f"{min(values):.{digits}f}–{max(values):.{digits}f}"
