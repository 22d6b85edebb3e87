"""Takes this process out of a job's cgroups, for the hooks of release 0.1.0, which do not do that themselves."""

import os
import subprocess
from contextlib import suppress

_FUNCTIONS = os.path.join(os.path.dirname(__file__), "hooks", "leave_job.sh")


def leave_job_cgroups() -> None:
    """Call it before the large imports, since memory that the job has been charged for stays charged."""
    with suppress(OSError), open("/proc/self/cgroup", "rb") as file:
        cgroups = file.read()
        if b"/job_" in cgroups or b"/step_extern" in cgroups:
            subprocess.run(["/bin/sh", "-c", '. "$0"; leave_job_cgroups "$PPID"', _FUNCTIONS], check=False)
