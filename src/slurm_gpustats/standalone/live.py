"""Readings straight from a running job's nodes, through a step of its own."""

import json
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from slurm_gpustats.errors import UnreachableError
from slurm_gpustats.model.runs import Run
from slurm_gpustats.node.sampler.user_sampler import user_sampler_command
from slurm_gpustats.slurm import hostlist

Reading = dict[str, Any]


def live_readings(run: Run) -> Iterator[Reading]:
    """Starts a sampler on each of the job's nodes, and yields one GPU's readings at a time until the job ends."""
    nodes = run.info.node_count or len(hostlist.expand(run.nodes or "")) or 1
    command = ["srun", "--overlap", f"--jobid={run.info.job_id}", f"--nodes={nodes}", f"--ntasks={nodes}"]
    command += ["--ntasks-per-node=1", "--job-name=sgpu-watch", "--input=none", "--mpi=none", "--chdir=/"]
    command += user_sampler_command("live")
    with tempfile.TemporaryFile("w+") as errors:
        try:
            step = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=errors, text=True)
        except OSError as error:
            raise UnreachableError(f"cannot run srun: {error.strerror}; leave out --live") from None
        got_any = False
        try:
            for line in step.stdout or ():
                with suppress(ValueError):
                    if isinstance(reading := json.loads(line), dict) and "slot" in reading:
                        got_any = True
                        yield reading
        finally:
            step.terminate()
            with suppress(subprocess.TimeoutExpired):
                step.wait(5)
        if not got_any:
            errors.seek(0)
            cause = (errors.read().strip().splitlines() or ["it printed nothing"])[0]
            raise UnreachableError(f"srun could not watch job {run.id} ({cause}); leave out --live")
