"""`sgpu` on a large PostgreSQL database, beside sacct and reportseff on the test cluster."""

import contextlib
import shutil
import sys
import time

from bench import history
from bench.timing import medians, ratio_row
from support.cluster import Cluster
from support.databases import PostgreSql
from support.measuring import Bench
from support.store import Store

GPU_RUNS = 500_000
LISTED = 10_000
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

        imports = [str(lab.venv / "bin/python"), "-c", "import typer, sqlalchemy, psycopg"], {}
        ours, theirs = medians(20, sgpu(FOUR_GPU_JOB), imports)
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
            commands = (
                sgpu(FOUR_GPU_JOB),
                other("reportseff", "1"),
                other("sacct", "-j1"),
                ([imports[0][0], "-c", ""], {}),
            )
            ours, reportseff, sacct_one, python = medians(40, *commands)
            yield ratio_row("`sgpu JOBID`, through the service", ours, "`reportseff JOBID`", reportseff, 0.7)
            yield ratio_row("The same", ours, "`sacct -j`", sacct_one)
            yield ratio_row("Python alone, doing nothing", python, "`sacct -j`", sacct_one)
            yield ratio_row(
                f"{LISTED:,} jobs, all columns, through the service",
                medians(5, sgpu(*listing))[0],
                "`sacct --format=ALL`",
                all_columns,
                2,
            )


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
