"""Readings straight from a running job's nodes, through a step of its own."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from slurm_gpustats.core.errors import UnreachableError
from slurm_gpustats.core.records import Job
from slurm_gpustats.slurm import hostlist

Reading = dict[str, Any]


def live_readings(job: Job) -> Iterator[Reading]:
    """One GPU's at a time, until the job ends."""
    nodes = job.info.node_count or len(hostlist.expand(job.nodes or "")) or 1
    command = ["srun", "--overlap", f"--jobid={job.info.job_id}", f"--nodes={nodes}", f"--ntasks={nodes}"]
    command += ["--ntasks-per-node=1", "--job-name=sgpu-watch", "--input=none", "--mpi=none", "--chdir=/"]
    command += [sys.executable, "-P", "-m", "slurm_gpustats.node.companion", "live"]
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
            raise UnreachableError(f"srun could not watch job {job.id} ({cause}); leave out --live")
