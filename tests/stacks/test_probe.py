"""Which processes are a job's, where no cgroup says so."""

import subprocess
import sys

import pytest

from slurm_gpustats.slurm.cgroups import JobKey
from slurm_gpustats.stacks.probe import described


@pytest.mark.parametrize(("more", "is_shown"), [({}, True), ({"SLURM_SCRIPT_CONTEXT": "prolog_slurmd"}, False)])
def test_what_a_hook_started_is_not_the_jobs(more, is_shown):
    command, pipe = [sys.executable, "-uS", "-c", "print(); open(0).read()"], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, env={"SLURM_JOB_ID": "987654"} | more) as process:
        process.stdout.readline()
        assert bool(described(process.pid, JobKey("987654"), "n1")) == is_shown
