"""What the Prolog and the Epilog are told about a job."""

import re
from collections.abc import Mapping

from slurm_gpustats.errors import InputError
from slurm_gpustats.model.job_info import JobInfo
from slurm_gpustats.slurm import hostlist

_LONGEST_TEXT = 1024


def saved_variables(of_vendors: list[str]) -> list[str]:
    """Returns the variables that the hooks save, so that a run is recorded even if no Python ever starts for it."""
    of_job = ["ID", "UID", "USER", "ACCOUNT", "PARTITION", "QOS", "GPUS", "NUM_NODES"]
    of_job += ["RESTART_COUNT", "START_TIME", "CPUS_PER_NODE", "COMMENT", "WORK_DIR"]
    of_site = ("SLURMD_NODENAME", "SLURM_CLUSTER_NAME", "SLURM_CONF", "SLURM_HET_JOB_ID")
    return [*of_site, *of_vendors, *(f"SLURM_JOB_{name}" for name in of_job)]


def job_info(environment: Mapping[str, str]) -> JobInfo:
    def text(name: str) -> str | None:
        return storable(environment.get(f"SLURM_{name}"))

    def number(name: str) -> int | None:
        digits = environment.get(f"SLURM_{name}", "")
        return int(digits) if re.fullmatch(r"[0-9]{1,10}", digits) else None

    return JobInfo(
        cluster=text("CLUSTER_NAME"),
        job_id=number("JOB_ID"),
        slurm_start=number("JOB_START_TIME") or None,
        restart_count=number("JOB_RESTART_COUNT") or number("RESTART_COUNT") or 0,
        uid=number("JOB_UID"),
        user=text("JOB_USER"),
        account=text("JOB_ACCOUNT"),
        partition=text("JOB_PARTITION"),
        qos=text("JOB_QOS"),
        comment=text("JOB_COMMENT"),
        work_dir=text("JOB_WORK_DIR"),
        node_count=number("JOB_NUM_NODES"),
        het_job_id=number("HET_JOB_ID"),
    )


def storable(text: str | None) -> str | None:
    """The text in a form that every database takes: bounded, valid Unicode, and without NUL. None if it is empty."""
    return text[:_LONGEST_TEXT].replace("\0", "").encode(errors="replace").decode() if text else None


def cores_on_node(environment: Mapping[str, str]) -> int | None:
    """The job's cores on this node, from a list like 4(x2),2 in the order of the job's nodes."""
    counts = [
        int(cores)
        for cores, times in re.findall(r"(\d+)(?:\(x(\d{1,6})\))?", environment.get("SLURM_JOB_CPUS_PER_NODE", ""))
        for _ in range(int(times or 1))
    ]
    if len(set(counts)) == 1:
        return counts[0]
    try:
        nodes = hostlist.expand(environment.get("SLURM_JOB_NODELIST") or environment.get("SLURM_NODELIST", ""))
        return dict(zip(nodes, counts, strict=True)).get(environment.get("SLURMD_NODENAME", ""))
    except (InputError, ValueError):
        return None
