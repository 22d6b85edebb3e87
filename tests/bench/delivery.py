"""Many couriers at once, against a PostgreSQL with its default settings."""

import contextlib
import subprocess
import time

import psutil

from bench.overhead import busy_cards
from bench.timing import Row
from slurm_gpustats.node.spool.folders import Spool
from support.databases import PostgreSql
from support.measuring import Bench, node_record
from support.store import Store

RECORDS, COURIERS = 10_000, 64


def measure(lab):
    with (
        contextlib.closing(PostgreSql(options=())) as server,
        lab.site(database=(url := server.start().new_database())) as site,
    ):
        template = node_record(seconds=2000)._replace(
            gpus=Bench(lab.library, site.scenario).record(busy_cards()[:4], 2000)
        )
        spools = [Spool(str(site.folder / f"spool{number}"), 512) for number in range(COURIERS)]
        for job_id in range(RECORDS):
            spool = spools[job_id % COURIERS]
            spool.create()
            spool.post(
                str(job_id), template._replace(record_id=str(job_id), info=template.info._replace(job_id=job_id))
            )
        command = [lab.venv / "bin/python", "-I", "-m", "slurm_gpustats.node", "courier", site.config]
        store, launched = Store(url), time.perf_counter()
        with store.database.connect() as gate, gate.begin():  # so that they all start at once
            gate.exec_driver_sql("LOCK TABLE write_locks")
            couriers = [subprocess.Popen([*command, spool.path], env=site.environment()) for spool in spools]
            while gate.exec_driver_sql("SELECT COUNT(*) FROM pg_locks WHERE NOT granted").scalar() < COURIERS:
                time.sleep(0.5)
            released, before = time.perf_counter(), server_seconds(server)
        for courier in couriers:
            courier.wait()
        rate, with_start = (RECORDS / (time.perf_counter() - moment) for moment in (released, launched))
        assert (store.count("runs"), store.count("gpus")) == (RECORDS, 4 * RECORDS)
        cost = 1000 * (server_seconds(server) - before) / RECORDS
    yield Row(
        f"{RECORDS:,} four-GPU records, {COURIERS} couriers at once",
        f"{rate:.0f} a second",
        target="≥ 200",
        met=rate >= 200,
    )
    yield Row("The same, with the couriers' start-up", f"{with_start:.0f} a second")
    yield Row("The server's own CPU for each", f"{cost:.1f} ms")


def server_seconds(server):
    """With those of its processes that have ended."""
    return sum(sum(psutil.Process(pid).cpu_times()[:4]) for pid in server.pids())
