"""`sgpu` on a large PostgreSQL database, beside sacct and reportseff on the test cluster."""

import contextlib
import re
import shutil
import sys
import time

from bench import history
from bench.timing import medians, peak_mib, peak_mib_of, ratio_row
from slurm_gpustats.store.sync_state import note_job_counter
from support.cluster import Cluster
from support.databases import PostgreSql
from support.measuring import Bench
from support.store import Store

GPU_RUNS = 500_000
LISTED = 10_000
STREAMED = (300, 30_000)
FOUR_GPU_JOB = 160  # among the newest copy of the templates


def measure(lab):
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(contextlib.closing(PostgreSql())).start()
        cluster = stack.enter_context(contextlib.closing(Cluster())).start()
        store = Store(server.new_database())
        site = stack.enter_context(lab.site(database=store.url, slurm_conf=cluster.conf))
        copies = -(-GPU_RUNS // history.write_templates(store, Bench(lab.library, site.scenario)))
        fill_slurms_accounting(cluster)

        def sgpu(*arguments):
            return site.command(*arguments), site.environment()

        def other(program, *arguments):
            return [shutil.which(program, path=f"{sys.prefix}/bin:{site.path}"), *arguments], cluster.environment

        history.multiply(server, store.database.url.database, range(copies), copies)

        history.add_cards(store)
        imports = [str(lab.venv / "bin/python"), "-c", "import typer, sqlalchemy, psycopg"], {}
        as_sync_would(store, cluster)
        ours, theirs = medians(20, sgpu(FOUR_GPU_JOB), imports)
        store.sql("DELETE FROM marks WHERE number IS NOT NULL")
        yield ratio_row(
            "`sgpu JOBID`, straight to the database", ours, "importing typer, sqlalchemy, psycopg", theirs, 1.3
        )

        [(oldest,)] = store.sql(f"SELECT slurm_end FROM runs ORDER BY window_end DESC OFFSET {LISTED - 1} LIMIT 1")
        listing, sacct = ["-a", "-S", f"uts{oldest}", "--format=ALL"], ["sacct", "-a", "-S", "now-1days"]
        assert LISTED <= len(site.sgpu(*listing, "-n").stdout.splitlines()) < 1.01 * LISTED
        ours, all_columns, plain = medians(5, sgpu(*listing), other(*sacct, "--format=ALL"), other(*sacct))
        yield ratio_row(f"{LISTED:,} jobs, all columns", ours, "`sacct --format=ALL`", all_columns, 2)
        yield ratio_row("The same", ours, "`sacct`, its default columns", plain, 2)

        with site.service():
            unsynced = medians(20, sgpu(FOUR_GPU_JOB), other("sacct", "-j1"))
            yield ratio_row(
                "`sgpu JOBID`, through the service, where it must ask sacct", unsynced[0], "`sacct -j`", unsynced[1]
            )
            as_sync_would(store, cluster)
            commands = (
                sgpu(FOUR_GPU_JOB),
                other("reportseff", "1"),
                other("sacct", "-j1"),
                ([imports[0][0], "-c", ""], {}),
            )
            ours, reportseff, sacct_one, python = medians(40, *commands)
            yield ratio_row("`sgpu JOBID`, through the service", ours, "`reportseff JOBID`", reportseff, 0.7)
            yield ratio_row("The same", ours, "`sacct -j`", sacct_one, 0.9)
            yield ratio_row("Python alone, doing nothing", python, "`sacct -j`", sacct_one)
            yield ratio_row(
                f"{LISTED:,} jobs, all columns, through the service",
                medians(5, sgpu(*listing))[0],
                "`sacct --format=ALL`",
                all_columns,
                2,
            )
        yield from streamed_json(site, store)


def streamed_json(site, store):
    """The peaks of the command and of a new service."""
    peaks = []
    for count in STREAMED:
        [(oldest,)] = store.sql(f"SELECT slurm_end FROM runs ORDER BY window_end DESC OFFSET {count - 1} LIMIT 1")
        with site.service() as service:
            own = peak_mib_of(site.command("-a", "-S", f"uts{oldest}", "--json", "--verbose"), site.environment())
            peaks.append((own, peak_mib(service.pid)))
    (few, few_in_service), (many, many_in_service) = peaks
    what = f"Memory of `-a --json --verbose`, {STREAMED[1]:,} jobs, through the service"
    yield ratio_row(what, many, f"{STREAMED[0]} jobs", few, 1.5, "MiB")
    yield ratio_row("The service's own", many_in_service, f"{STREAMED[0]} jobs", few_in_service, 1.5, "MiB")


def as_sync_would(store, cluster):
    """A real sync would take the stored jobs for Slurm's, which have the same ids."""
    next_id = re.search(r"NEXT_JOB_ID += (\d+)", cluster.run("scontrol", "show", "config"))[1]
    with store.database.connect() as connection:
        note_job_counter(connection, "test", int(next_id), time.time())


def fill_slurms_accounting(cluster):
    """One real job with its batch step, copied in slurmdbd's own tables."""
    cluster.finish(cluster.submit("--gres=gpu:4"))
    time.sleep(6)  # slurmdbd takes a job's start up to 5 s late
    for table in ("test_job_table", "test_step_table"):
        columns = [
            line.split()[0] for line in cluster.database.sql(f"DESCRIBE {table}", "slurm_acct_db").stdout.splitlines()
        ]
        values = ", ".join(f"{name} + seq" if name in ("job_db_inx", "id_job") else f"`{name}`" for name in columns)
        cluster.database.sql(
            f"INSERT INTO {table} SELECT {values} FROM {table}, seq_1_to_{LISTED - 1}", "slurm_acct_db"
        )
    assert len(cluster.run("sacct", "-anX", "-S", "now-1days").splitlines()) == LISTED
