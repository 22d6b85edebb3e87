"""One file that root writes and every user reads."""

import contextlib
import os
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from slurm_gpustats.node.spool.folders import Spool
from support import machine
from support.measuring import node_record
from support.store import Store

# With a cache of one page, the changes reach the file before the commit.
KILLED_WRITER = """
import os, sqlite3, sys
connection = sqlite3.connect(sys.argv[1], isolation_level=None)
connection.executescript("PRAGMA cache_size = 1; BEGIN; DELETE FROM runs; UPDATE gpus SET details = zeroblob(999999)")
os.kill(os.getpid(), 9)
"""


@pytest.mark.parametrize("uid", [None, machine.NOBODY])
def test_a_write_that_was_cut_off_is_not_seen_and_stops_no_query(site, uid):
    machine.need("setpriv", root=True)
    path = site.folder / "sgpu.db"
    Store(f"sqlite:///{path}").deliver(node_record())
    before = site.jobs(7)
    subprocess.run([sys.executable, "-c", KILLED_WRITER, path])
    assert path.with_name("sgpu.db-journal").exists()
    assert site.jobs(7, uid=uid) == before
    assert path.with_name("sgpu.db-journal").exists() == bool(uid)


def test_an_open_cursor_is_named_and_keeps_no_reader_out(site):
    path = site.folder / "sgpu.db"
    Store(f"sqlite:///{path}").deliver(node_record(1), node_record(2))
    Spool(str(site.spool), 1).post("waiting", node_record(3))
    with contextlib.closing(sqlite3.connect(path)) as connection, ThreadPoolExecutor() as pool:
        cursor = connection.execute("SELECT * FROM write_locks")
        flush = pool.submit(site.sgpu, "admin", "flush", "--timeout", 5, status=3)
        while not flush.done():
            assert len(site.jobs("1,2")) == 2
        assert f"locked by process {os.getpid()} (" in flush.result().stderr
        cursor.close()
    assert site.job(3)["gpu_count"] == 1
