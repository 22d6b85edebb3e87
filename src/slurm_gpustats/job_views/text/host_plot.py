"""A job's cores and main memory over time, as charts in the terminal."""

from slurm_gpustats.job_views.text.plot import chart_lines, chart_width
from slurm_gpustats.model.runs import Run
from slurm_gpustats.render.terminal import Terminal
from slurm_gpustats.stats.curves import host_curve
from slurm_gpustats.stats.host_timeline import HOST_CORES, HOST_MEMORY


def host_plot_lines(run: Run, terminal: Terminal) -> list[str]:
    node_runs = [node_run for node_run in run.node_runs if node_run.host_timeline]
    if not node_runs or run.start is None:
        return []
    together = f", mean of {len(node_runs)} nodes" if len(node_runs) > 1 else ""
    # Drawn against the cores that it holds, a job that waits for its CPUs fills the chart.
    held = sum(node_run.host.cores or 0 for node_run in node_runs) / len(node_runs)
    lines = []
    for key, title, unit, top in ((HOST_CORES, "Cores in use", "", held), (HOST_MEMORY, "Host memory used", "B", 0.0)):
        curve = host_curve(node_runs, key, run.start, max(run.seen, run.start + 1), chart_width(terminal))
        lines += chart_lines(title + together, curve, unit, top, run.seen - run.start, terminal)
    return lines
