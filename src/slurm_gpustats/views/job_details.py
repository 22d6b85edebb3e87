"""Everything that is known of a job, for --verbose."""

from slurm_gpustats.analysis.health import health_of
from slurm_gpustats.core import units
from slurm_gpustats.core.metrics import CATALOGUE, METRICS, XIDS
from slurm_gpustats.core.records import Figures, Gpu, Job, Stay
from slurm_gpustats.core.xids import describe_xid
from slurm_gpustats.views.table import from_rows
from slurm_gpustats.views.terminal import Terminal, cut, local_time, printable


def detail_lines(job: Job, terminal: Terminal) -> list[str]:
    if not job.stays:
        return []
    info = job.info
    facts = {"run id": job.run_id, "QOS": info.qos, "exit code": info.exit_code, "TRES": info.alloc_tres}
    facts |= {"folder": info.work_dir, "comment": info.comment}
    lines = ["", *(line for k, v in facts.items() if v for line in terminal.wrap(printable(v), " " * 11, f"{k:11}"))]
    lines += ["", *_host_lines(job.stays, terminal)]
    if len(job.gpus) > 1:
        lines += ["", terminal.paint("All GPUs", "bold"), *_figure_lines(job.summary, (), terminal)]
    for gpu in job.gpus:
        lines += ["", *_gpu_lines(gpu, terminal)]
    return lines


def _host_lines(stays: list[Stay], terminal: Terminal) -> list[str]:
    rows = [
        (
            cut(printable(stay.node), 24),
            units.quantity(stay.host.cores, ""),
            units.duration(stay.host.cpu_seconds),
            units.size(stay.host.memory_peak_bytes),
            units.size(stay.host.memory_limit_bytes),
        )
        for stay in stays
    ]
    reasons = dict.fromkeys(stay.host.unavailable.message for stay in stays if stay.host.unavailable)
    lines = from_rows(("Host", "Cores", "CPU time", "Memory peak", "Allowed"), rows)
    return lines + [line for reason in reasons for line in terminal.wrap(printable(f"n/a: {reason}"), "  ")]


def _gpu_lines(gpu: Gpu, terminal: Terminal) -> list[str]:
    sharing = {True: "shared", None: "perhaps shared", False: None}[gpu.shared]
    about = [gpu.model, None if gpu.mode == "full" else gpu.mode, sharing]
    about.append(f"measured {units.percent(100 * gpu.figures.coverage)}")
    lines = [terminal.paint(printable(gpu.label), "bold") + "  " + printable(gpu.uuid or "")]
    lines += terminal.wrap(printable(", ".join(filter(None, about))))
    lines += _figure_lines(gpu.figures, gpu.whole_card_scopes, terminal)
    rows = [
        (
            cut(printable(each.name), 24),
            str(each.pid),
            units.size(each.peak_memory_bytes),
            units.duration(each.last - each.first),
        )
        for each in gpu.processes
    ]
    return lines + (from_rows(("Process", "PID", "Memory peak", "Seen for"), rows) if rows else [])


def _figure_lines(figures: Figures, card_scopes: tuple[str, ...], terminal: Terminal) -> list[str]:
    rows = []
    for metric in CATALOGUE:
        label = metric.label + "*" * (metric.scope in card_scopes)
        if gauge := figures.gauges.get(metric.key):
            rows.append((label, *(units.quantity(value, metric.unit) for value in gauge[:3]), gauge.source))
        elif metric.key in figures.numbers:
            rows.append((label, units.quantity(figures.numbers[metric.key], metric.unit), "", "", ""))
    lines = from_rows(("", "Mean", "Min", "Max", "Source"), rows, left=(0, 4)) if rows else []
    if idle := figures.idle:
        phases = ", ".join(f"{phase} {units.duration(getattr(idle, phase))}" for phase in idle._fields)
        lines.append(f"Idle: {units.duration(idle.total)} ({phases})")
    if (health := health_of(figures)).verdict:
        lines += terminal.wrap(
            f"Health: {health.verdict}" + (f" ({', '.join(health.causes)})" if health.causes else "")
        )
    lines += ["Xids: none"] if figures.xids == {} else []
    for code, count in (figures.xids or {}).items():
        xid, when = describe_xid(int(code)), f"{local_time(count.first)} to {local_time(count.last)}"
        lines += terminal.wrap(
            f"Xid {code}, {units.plural(count.times, 'time')}, {when}: {xid.event} ({xid.fault})", "  ", ""
        )
    return lines + _missing_lines(figures, terminal)


def _missing_lines(figures: Figures, terminal: Terminal) -> list[str]:
    labels: dict[str, list[str]] = {}
    for key, reason in figures.unavailable.items():
        labels.setdefault(reason.message, []).append(
            METRICS[key].label if key in METRICS else "Xids" if key == XIDS else "Idle"
        )
    if len(labels) == 1 and not figures.gauges:
        labels = {message: ["everything"] for message in labels}
    texts = [f"Unknown, as {message}: {'; '.join(names)}" for message, names in labels.items()]
    return [terminal.paint(line, "dim") for text in texts for line in terminal.wrap(printable(text), "  ", "")]
