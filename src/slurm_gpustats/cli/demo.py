"""`sgpu demo`."""

from typing import Annotated

import typer

from slurm_gpustats.cli import options as o
from slurm_gpustats.cli import output
from slurm_gpustats.cli.context import Context
from slurm_gpustats.cli.report import Kind, report
from slurm_gpustats.cli.show import OutputOptions, show_named


def demo(
    given: typer.Context,
    folder: Annotated[
        str | None, typer.Option("--dir", metavar="DIR", help="A new folder; else a temporary one.")
    ] = None,
    as_json: o.Json = False,
) -> None:
    """Run the real hooks, sampler and database on simulated GPUs. It needs no root and no Slurm."""
    import shlex
    import sys
    import tempfile
    from pathlib import Path

    from slurm_gpustats.demo.jobs import JOBS, run_demo
    from slurm_gpustats.demo.week import ARRAY_JOB, SHOWCASE_JOB

    output.complain("running three short jobs on SIMULATED GPUs, and simulating a week of a small cluster")
    config = str(run_demo(Path(folder or tempfile.mkdtemp(prefix="sgpu-demo-")).absolute()))
    context = Context(config)
    show_named(context, [str(job_id) for job_id in JOBS], context.clusters(None), OutputOptions(json=as_json))
    if as_json:
        return
    for kind in (Kind.idle, Kind.users):
        output.show(["", f"$ sgpu report {kind}"])
        report(given, kind, limit=5, config=config)
    examples = [f"{SHOWCASE_JOB} --plot", f"{SHOWCASE_JOB + 1} --html job.html", f"{ARRAY_JOB}", "-a -S now-2days"]
    examples += [
        f"compare {SHOWCASE_JOB} {SHOWCASE_JOB + 1}",
        "report idle --running",
        "report cluster",
        "report health",
    ]
    output.show(
        [
            *("", "All these GPUs were simulated. The database is kept, so try more:"),
            f"  export SGPU_CONFIG={shlex.quote(config)}",
            f"  export PATH={shlex.quote(str(Path(sys.executable).parent))}:$PATH",
            *(f"  sgpu {example}" for example in examples),
        ]
    )
