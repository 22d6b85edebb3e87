"""Slurm's accounting, read by sacct."""

import re
from collections.abc import Sequence

from slurm_gpustats.batches import batches
from slurm_gpustats.model.job_info import JobInfo
from slurm_gpustats.slurm.accounting import ListedJob, SacctRecord, join_resized, without_stand_ins
from slurm_gpustats.slurm.commands import new_delimiter, run_slurm, split_rows
from slurm_gpustats.slurm.hook_environment import storable
from slurm_gpustats.slurm.times import parse_duration
from slurm_gpustats.slurm.tres import parse_allocation

_FIELDS = (
    *("Cluster", "JobIDRaw", "JobID", "UID", "User", "Account", "Partition", "QOS", "JobName", "Comment", "WorkDir"),
    *("NNodes", "NodeList", "State", "ExitCode", "TimelimitRaw", "Suspended", "AllocTRES", "Start", "End"),
    *("AdminComment", "Submit", "Eligible", "ReqTRES", "ReqMem", "Reservation", "MaxRSS"),
)


class Sacct:
    name = "sacct"

    def __init__(self, timeout: float = 300.0, clusters: Sequence[str] = ()) -> None:
        self._timeout = timeout
        self._options = [f"--clusters={','.join(clusters)}"] if clusters else []

    def by_ids(self, job_ids: Sequence[int | str], with_steps: bool = True) -> list[SacctRecord]:
        """Every run of these jobs, by job id and age. Other tasks of their arrays come too.

        Beside raw ids, it takes ids like 7_3 and 7+1. Without the steps it is quicker, but `max_rss_bytes` is unknown.
        """
        records: dict[object, SacctRecord] = {}
        for batch in batches(job_ids):
            options = ["--jobs=" + ",".join(map(str, batch)), *(() if with_steps else ("--allocations",))]
            for record in _records(self._rows(_FIELDS, *options)):
                info = record.info
                records[info.cluster, info.job_id, info.submit or info.slurm_start] = record
        return join_resized(list(records.values()))

    def in_window(self, start: float, end: float) -> list[ListedJob]:
        # As Unix times, since a local time is ambiguous in the hour when clocks go back.
        window = (f"--starttime=uts{max(86400, int(start))}", f"--endtime=uts{max(86400, int(end))}")
        return [
            ListedJob(int(row["JobIDRaw"]), parse_allocation(row["AllocTRES"]).has_gpus, row["AdminComment"] or None)
            for row in self._rows(("JobIDRaw", "AllocTRES", "AdminComment"), "--allocations", *window)
        ]

    def _rows(self, fields: Sequence[str], *options: str) -> list[dict[str, str]]:
        delimiter = new_delimiter()
        command = ["sacct", "--allusers", "--duplicates", "--noconvert", "--noheader", "--parsable"]
        command += [f"--delimiter={delimiter}", f"--format={','.join(fields)}", *self._options, *options]
        rows = split_rows(run_slurm(command, self._timeout), delimiter, len(fields))
        return [dict(zip(fields, row, strict=True)) for row in rows]


def whole_number(text: str) -> int | None:
    return int(text) if text.isascii() and text.isdigit() else None


def task_count(tasks: str) -> int | None:
    """The number of array tasks in a list like 3, or 1,4-30:2%5. None if it is no such list."""
    spans = [re.fullmatch(r"(\d+)(?:-(\d+)(?::([1-9]\d*))?)?", span) for span in tasks.partition("%")[0].split(",")]
    counts = [len(range(int(span[1]), int(span[2] or span[1]) + 1, int(span[3] or 1))) for span in spans if span]
    return sum(counts) if len(counts) == len(spans) else None


def id_parts(job_id: str) -> JobInfo:
    """The array or heterogeneous job fields that an id like 7_3, 7_[4-9] or 7+1 holds."""
    if array := re.match(r"(\d+)_(.*)", job_id):
        return JobInfo(array_job_id=int(array[1]), array_task_id=whole_number(array[2]))
    het = re.fullmatch(r"(\d+)\+(\d+)", job_id)
    return JobInfo(het_job_id=int(het[1]), het_offset=int(het[2])) if het else JobInfo()


def _records(rows: list[dict[str, str]]) -> list[SacctRecord]:
    """Makes a record of each job's row. The rows of its steps follow it, and give its MaxRSS."""
    records: list[SacctRecord] = []
    for row in rows:
        if "." not in row["JobIDRaw"]:
            records.append(_record(row))
        elif records and (rss := re.fullmatch(r"([\d.]+)([KMGT]?)", row["MaxRSS"])):
            info, size = records[-1].info, float(rss[1]) * 1024 ** " KMGT".index(rss[2] or " ")
            records[-1] = records[-1]._replace(info=info._replace(max_rss_bytes=max(size, info.max_rss_bytes or 0)))
    return records


def _record(row: dict[str, str]) -> SacctRecord:
    state, limit = row["State"].partition(" ")[0], whole_number(row["TimelimitRaw"])
    has_nodes = row["NodeList"] not in ("", "None assigned")
    end = whole_number(row["End"])
    # A run that is requeued as it starts can be left as PENDING for ever, or without its start. Slurm counts no time.
    state = "REQUEUED" if state == "PENDING" and end else state
    start = (whole_number(row["Start"]) or end) if has_nodes and state != "PENDING" else None
    suspended = parse_duration(row["Suspended"]) if row["Suspended"][:1].isdigit() else None
    if suspended and start and end:  # it is a date if slurmdbd missed a resume; sacct then counts no run time
        suspended = min(suspended, end - start)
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
        suspended_seconds=suspended,
        alloc_tres=row["AllocTRES"] or None,
        slurm_start=start,
        slurm_end=end,
        submit=whole_number(row["Submit"]),
        eligible=whole_number(row["Eligible"]),
        req_tres=row["ReqTRES"] or None,
        req_mem=row["ReqMem"] or None,
        reservation=storable(row["Reservation"]),
        waiting_tasks=task_count(row["JobID"].partition("_")[2].strip("[]")) if state == "PENDING" else None,
    )
    return SacctRecord(without_stand_ins(info), row["AdminComment"] or None)
