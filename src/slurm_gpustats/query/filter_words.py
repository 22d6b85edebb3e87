"""Turns the words that a user gives for a filter, on the command line or in Python, into a Filter."""

import os
import re
import shlex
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
_LONGEST_TEXT = 1024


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
    accounts: Words = None,
    partitions: Words = None,
    qos: Words = None,
    states: Words = None,
    names: Words = None,
    job_ids: Words = None,
    nodes: Words = None,
    *,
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


def with_search(where: Filter, search: str | None, work_dir: str | None, is_local: bool = True) -> Filter:
    """Adds --search and --workdir. Each is one text, commas and all.

    `is_local` says that this process is the user's own, so that it can resolve ~, a relative folder and links.
    """
    for option, text in (("--search", search), ("--workdir", work_dir)):
        if text is not None and not (0 < len(text) <= _LONGEST_TEXT and text.isprintable()):
            raise InputError(f"give {option} as 1 to {_LONGEST_TEXT:,} printable characters, or leave it out")
    folders = []
    if work_dir is not None:
        folder = os.path.expanduser(work_dir) if is_local else work_dir
        if not (is_local or os.path.isabs(folder)):
            raise InputError("give the folder as a whole path, starting with /")
        # Slurm stores the folder of a submission with its links resolved, and --chdir as it was typed.
        folders = [os.path.abspath(folder), *([os.path.realpath(folder)] if is_local else [])]
    return where._replace(name_part=search, work_dirs=list(dict.fromkeys(folders)))


def wildcard_hint(where: Filter) -> str | None:
    """Returns a warning if a name looks like a pattern, which would silently match nothing."""
    for name in (*where.names, where.name_part or ""):
        if "*" in name:
            part = shlex.quote(max(name.split("*"), key=len) or "TEXT")
            return f"* is no wildcard, so {name!r} is taken as it is; `--search {part}` finds part of a name"
    return None
