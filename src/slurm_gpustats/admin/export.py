"""The present state of the cards and the running jobs, and today's sums, for Prometheus."""

import time

from slurm_gpustats.accounting.usage import usage_figures
from slurm_gpustats.formats.prometheus import Family, exposition
from slurm_gpustats.model.calendar import Calendar
from slurm_gpustats.model.filters import Filter
from slurm_gpustats.model.metrics import MEMORY, UTIL
from slurm_gpustats.model.privacy import JOBS, NODES, SUMS, Privacy
from slurm_gpustats.model.queries import RowQuery, UsageQuery
from slurm_gpustats.model.runs import RunRow
from slurm_gpustats.settings.site import Settings
from slurm_gpustats.slurm.private_data import site_privacy
from slurm_gpustats.store.data_source import DataSource

_FRESH_SECONDS = 600.0


def export_text(source: DataSource, settings: Settings, for_anyone: bool) -> str:
    """With `for_anyone` it leaves out what is private, since node_exporter shows a file's figures to all who ask."""
    now = time.time()
    privacy = site_privacy(settings, source.about().private_data) if for_anyone else Privacy()
    by = ["cluster"] if privacy.hides(SUMS) else ["cluster", "account", "user"]
    families = [] if privacy.hides(NODES) else _cards(source, now)
    families += [] if privacy.hides(JOBS) else _jobs(source, now)
    families += _today(source, Calendar(source.about().timezone or settings.timezone).day(now), by)
    return (f"# Some figures are left out, since {privacy}.\n" if privacy.hides() else "") + exposition(families)


def _cards(source: DataSource, now: float) -> list[Family]:
    cards = [card for card in source.cards(Filter()).cards if card.uuid and not card.gone_at]  # a hidden card has none
    labelled = [({"cluster": c.cluster, "node": c.node, "uuid": c.uuid, "model": c.model}, c) for c in cards]
    fresh = [(labels, card) for labels, card in labelled if card.read_at and now - card.read_at < _FRESH_SECONDS]

    def readings(name: str, meaning: str, field: str, factor: float = 1.0) -> Family:
        return Family(
            f"sgpu_card_{name}", meaning, [(labels, _times(getattr(card, field), factor)) for labels, card in fresh]
        )

    return [
        Family(
            "sgpu_card_memory_size_bytes", "The card's memory.", [(labels, c.memory_bytes) for labels, c in labelled]
        ),
        Family(
            "sgpu_card_seen_timestamp_seconds", "When it last reported.", [(labels, c.seen) for labels, c in labelled]
        ),
        readings("held_ratio", "The share of the card that jobs hold.", "held"),
        readings("utilization_ratio", "The share of time in which a kernel ran.", "util_percent", 0.01),
        readings("memory_used_bytes", "Memory allocated on the card.", "memory_used_bytes"),
        readings("power_watts", "What the card draws.", "power_watts"),
        readings("temperature_celsius", "The temperature of the die.", "temperature_celsius"),
    ]


def _jobs(source: DataSource, now: float) -> list[Family]:
    running = [
        run
        for run in source.rows(RowQuery(Filter(running=True), gauges=[UTIL, MEMORY]))
        if now - run.seen < _FRESH_SECONDS
    ]
    figures: dict[tuple[str, str], list[float | None]] = {
        ("gpus", "The GPUs that the running job holds."): [run.gpu_count for run in running],
        ("utilization_ratio", "Its mean utilisation so far."): [
            _times(run.summary.mean(UTIL), 0.01) for run in running
        ],
        ("memory_peak_bytes", "Its highest memory use on one GPU."): [run.summary.peak(MEMORY) for run in running],
        ("idle_gpu_seconds", "Its idle time so far."): [
            run.usage.idle if run.usage.idle_known else None for run in running
        ],
        ("coverage_ratio", "The share of its time that was measured."): [run.summary.coverage for run in running],
    }
    labels = list(map(_job_labels, running))
    return [
        Family(f"sgpu_job_{name}", meaning, list(zip(labels, values, strict=True)))
        for (name, meaning), values in figures.items()
    ]


def _job_labels(run: RunRow) -> dict[str, str | None]:
    # Prometheus keeps the label `job` for itself.
    info = run.info
    return {"cluster": info.cluster, "job_id": run.id, "run_id": run.run_id, "user": info.user, "account": info.account}


def _today(source: DataSource, day: str, by: list[str]) -> list[Family]:
    rows = [
        (dict(zip(by, row.group, strict=True)), usage_figures(row.usage))
        for row in source.usage(UsageQuery(Filter(), day, day, by))
    ]
    kinds = {"allocated": "gpu_hours", **{kind: f"{kind}_gpu_hours" for kind in ("measured", "idle", "unused")}}
    return [
        Family(
            f"sgpu_today_{kind}_gpu_seconds",
            f"GPU time {kind} since midnight.",
            [(labels, _times(row[key], 3600)) for labels, row in rows],
        )
        for kind, key in kinds.items()
    ]


def _times(value: float | None, factor: float) -> float | None:
    return None if value is None else value * factor
