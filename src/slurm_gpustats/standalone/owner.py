"""The current user, as the owner of the runs that they measure or import."""

import os
import pwd

from slurm_gpustats.model.job_info import JobInfo


def own_info() -> JobInfo:
    try:
        return JobInfo(uid=os.geteuid(), user=pwd.getpwuid(os.geteuid()).pw_name)
    except KeyError:  # as in many containers
        return JobInfo(uid=os.geteuid())
