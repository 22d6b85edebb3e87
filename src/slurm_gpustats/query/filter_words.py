"""Turns the words that a user gives for a filter, on the command line or in Python, into a Filter."""

import re
import time
from contextlib import suppress
from datetime import tzinfo

from slurm_gpustats.errors import InputError
from slurm_gpustats.model.filters import Filter, check_size
from slurm_gpustats.slurm import hostlist
from slurm_gpustats.slurm.ids import parse_job_refs, parse_states
from slurm_gpustats.slurm.times import parse_time

Words = list[str] | None
_MOST_NAMES = 2000


def words(given: Words) -> list[str]:
    """Splits the values of a repeatable, comma-separated option into one list."""
    return [word.strip() for each in given or () for word in each.split(",") if word.strip()]


def _with_ranges(given: Words) -> list[str]:
    """sacct reads gpu[1-2] as gpu1 and gpu2 in a list of names. The text itself counts too: a job can be so named."""
    names = words(given)
    for text in given or ():
        with suppress(InputError):
            names += hostlist.expand(text) if "[" in text and " " not in text else []
        if len(names) > _MOST_NAMES:
            raise InputError(f"a list has more than {_MOST_NAMES:,} names; narrow it")
    return names


def _as_stored(name: str) -> list[str]:
    """A byte that is not UTF-8 is stored as "?" by the hooks, and as U+FFFD by sync."""
    from_hooks = name.replace("\0", "").encode(errors="replace").decode()
    return list(dict.fromkeys([from_hooks, re.sub("[\ud800-\udfff]", "\ufffd", name.replace("\0", ""))]))


def parse_filter(
    users: Words,
    accounts: Words,
    partitions: Words,
    qos: Words,
    states: Words,
    names: Words,
    job_ids: Words,
    nodes: Words,
    start: str | None,
    end: str | None,
    zone: tzinfo | None = None,
) -> Filter:
    now = time.time()
    where = Filter(
        refs=parse_job_refs(job_ids or []),
        users=words(users),
        accounts=_with_ranges(accounts),
        partitions=_with_ranges(partitions),
        qos=words(qos),
        states=parse_states(words(states)),
        names=[name for each in _with_ranges(names) for name in _as_stored(each)],
        nodes=list(dict.fromkeys(hostlist.expand(",".join(nodes or ())))),
        start=None if start is None else parse_time(start, now, zone),
        end=None if end is None else parse_time(end, now, zone),
    )
    if where.start is not None and where.end is not None and where.start > where.end:
        raise InputError(f"-S {start} is after -E {end}; swap them")
    if not all(
        word.isprintable() for word in (*where.users, *where.accounts, *where.partitions, *where.qos, *where.nodes)
    ):
        raise InputError("a user, account, partition, QOS or node is named with an unprintable character; retype it")
    check_size(where)
    return where
