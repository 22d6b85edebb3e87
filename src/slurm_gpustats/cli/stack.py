"""`sgpu stack`."""

from typing import Annotated

import typer

from slurm_gpustats.cli import options as o
from slurm_gpustats.cli import output
from slurm_gpustats.errors import InputError
from slurm_gpustats.render.forms import Forms, OutputOptions
from slurm_gpustats.slurm.ids import parse_job_refs
from slurm_gpustats.stacks.gather import look_at
from slurm_gpustats.stacks.view import stacks_json, stacks_lines


def stack(
    job_id: Annotated[str, typer.Argument(metavar="JOBID", help="One of your running jobs.", show_default=False)],
    as_json: o.Json = False,
    verbose: o.Verbose = False,
) -> None:
    """Show where a running job's Python processes stand, the odd rank first. The job is not paused."""
    refs = parse_job_refs([job_id])
    if len(refs) != 1:
        raise InputError("name one job, like 7 or 7_3")
    look = look_at(refs[0])
    forms = Forms(lambda terminal: stacks_lines(look, terminal, verbose), lambda: stacks_json(look))
    output.present(forms, OutputOptions(as_json))
