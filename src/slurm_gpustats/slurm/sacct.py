"""Slurm's accounting, read by sacct."""

import re
import time
from collections.abc import Sequence

from slurm_gpustats.batches import batches
from slurm_gpustats.model.job_info import JobInfo
from slurm_gpustats.slurm.accounting import SacctRecord, join_resized, without_stand_ins
from slurm_gpustats.slurm.commands import new_delimiter, run_slurm, split_rows
from slurm_gpustats.slurm.hook_environment import storable
from slurm_gpustats.slurm.times import parse_duration

_FIELDS = (
    *("Cluster", "JobIDRaw", "JobID", "UID", "User", "Account", "Partition", "QOS", "JobName", "Comment", "WorkDir"),
    *("NNodes", "NodeList", "State", "ExitCode", "TimelimitRaw", "Suspended", "AllocTRES", "Start", "End"),
    *("AdminComment", "Submit", "Eligible", "ReqTRES", "ReqMem", "Reservation"),
)


class Sacct:
    name = "sacct"

    def __init__(self, timeout: float = 300.0, clusters: Sequence[str] = ()) -> None:
        self._timeout = timeout
        self._options = [f"--clusters={','.join(clusters)}"] if clusters else []

    def by_ids(self, job_ids: Sequence[int | str]) -> list[SacctRecord]:
        """Every run of these jobs. Beside raw ids, it takes ids like 7_3 and 7+1."""
        records = {}
        for batch in batches(job_ids):
            for record in self._ask("--jobs=" + ",".join(map(str, batch))):
                records[record.info.cluster, record.info.job_id, record.info.slurm_start] = record
        return join_resized(list(records.values()))

    def in_window(self, start: float, end: float) -> list[SacctRecord]:
        first, last = (
            time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(max(86400, moment))) for moment in (start, end)
        )
        return join_resized(self._ask(f"--starttime={first}", f"--endtime={last}"))

    def _ask(self, *options: str) -> list[SacctRecord]:
        delimiter = new_delimiter()
        command = ["sacct", "--allusers", "--allocations", "--duplicates", "--noconvert", "--noheader", "--parsable"]
        command += [f"--delimiter={delimiter}", f"--format={','.join(_FIELDS)}", *self._options, *options]
        rows = split_rows(run_slurm(command, self._timeout), delimiter, len(_FIELDS))
        return [_record(dict(zip(_FIELDS, row, strict=True))) for row in rows]


def whole_number(text: str) -> int | None:
    return int(text) if text.isascii() and text.isdigit() else None


def id_parts(job_id: str) -> JobInfo:
    """The array or heterogeneous job fields that an id like 7_3, 7_[4-9] or 7+1 holds."""
    if array := re.match(r"(\d+)_(\d+$)?", job_id):
        return JobInfo(array_job_id=int(array[1]), array_task_id=int(array[2]) if array[2] else None)
    het = re.fullmatch(r"(\d+)\+(\d+)", job_id)
    return JobInfo(het_job_id=int(het[1]), het_offset=int(het[2])) if het else JobInfo()


def _record(row: dict[str, str]) -> SacctRecord:
    state, limit = row["State"].partition(" ")[0], whole_number(row["TimelimitRaw"])
    has_nodes = row["NodeList"] not in ("", "None assigned")
    start = whole_number(row["Start"]) if has_nodes and state != "PENDING" else None
    info = id_parts(row["JobID"])._replace(
        cluster=storable(row["Cluster"]),
        job_id=whole_number(row["JobIDRaw"]),
        uid=whole_number(row["UID"]),
        user=storable(row["User"]),
        account=storable(row["Account"]),
        partition=storable(row["Partition"]),
        qos=storable(row["QOS"]),
        name=storable(row["JobName"]),
        comment=storable(row["Comment"]),
        work_dir=storable(row["WorkDir"]),
        node_count=whole_number(row["NNodes"]),
        node_list=row["NodeList"] if has_nodes else None,
        state=state,
        exit_code=row["ExitCode"] or None,
        time_limit_seconds=limit * 60.0 if limit else None,
        suspended_seconds=parse_duration(row["Suspended"]) if row["Suspended"][:1].isdigit() else None,
        alloc_tres=row["AllocTRES"] or None,
        slurm_start=start,
        slurm_end=whole_number(row["End"]),
        submit=whole_number(row["Submit"]),
        eligible=whole_number(row["Eligible"]),
        req_tres=row["ReqTRES"] or None,
        req_mem=row["ReqMem"] or None,
        reservation=storable(row["Reservation"]),
    )
    return SacctRecord(without_stand_ins(info), row["AdminComment"] or None)
