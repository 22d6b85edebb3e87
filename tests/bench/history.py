"""A year of a large cluster: a mix of jobs goes through the real meter and writer, and SQL multiplies it."""

import random
import struct
import time

from slurm_gpustats.store.schema import metadata
from support.gpus import FOREVER, GIB, a100, h100
from support.measuring import SETTINGS, START, accounted, node_record

TEMPLATES, USERS, ACCOUNTS, TIMELINE_DAYS = 200, 2000, 150, 30
NEWEST = round(time.time()) - 3 * 86400
TABLES = ("runs", "run_nodes", "gpus", "gpu_credits", "timelines", "run_days")
SIZES = {1: 65, 2: 10, 4: 18, 8: 6, 16: 1}


def write_templates(store, bench):
    """Returns their GPU-runs. Their lengths are log-normal about 40 min, and their ids 1 to TEMPLATES."""
    chance, total = random.Random(1), 0
    for job_id, size in enumerate([size for size, percent in SIZES.items() for _ in range(2 * percent)], 1):
        seconds = round(min(3 * 86400, max(30, chance.lognormvariate(7.8, 1.8))))
        load = [
            (seconds * chance.uniform(0.01, 0.2), 0),
            *((seconds / 50, chance.randint(20, 100)) for _ in range(45)),
            (FOREVER, 0),
        ]
        if job_id % 6 == 0:  # it never uses its GPUs
            load = [(FOREVER, 0)]
        interval = max(5, seconds / 100)
        card = chance.choice((a100, h100))(
            "GPU-a", util=load, memory=chance.randint(1, 79) * GIB, ring_spacing=interval / 5
        )
        [gpu] = bench.record(
            [card], seconds, settings=SETTINGS._replace(sampler=SETTINGS.sampler._replace(interval_seconds=interval))
        )
        gpu = gpu._replace(timeline=gpu.timeline[:1] + struct.pack("<d", NEWEST) + gpu.timeline[9:])  # as in copy 0
        eligible = int(START - chance.lognormvariate(5, 2))
        more = {"qos": "normal", "work_dir": "/home/u/project", "submit": eligible, "eligible": eligible}
        nodes = ",".join(f"n{node}" for node in range(0, size, 8))
        store.sync(accounted(job_id, START, seconds, size, node_list=nodes, **more))
        for node in range(0, size, 8):
            gpus = [
                gpu._replace(node=f"n{node}", slot=str(slot), card_uuid=f"GPU-{node + slot}")
                for slot in range(min(8, size))
            ]
            store.deliver(node_record(job_id, f"n{node}", seconds=seconds, loads=())._replace(gpus=gpus))
        total += size
    assert store.count("runs") == TEMPLATES  # each record has joined Slurm's run
    for table in TABLES:
        store.sql(f"CREATE TABLE template_{table} AS SELECT * FROM {table}; TRUNCATE {table}")
    return total


def multiply(server, name, copies, of, tables=TABLES):
    """Adds these numbered copies of the templates, of so many that fill the year. Copy 0 is the newest."""
    shift = f"({NEWEST - START} - copy::bigint * {361 * 86400 // of})"
    owner = f"abs(hashtext(run_id || copy) % {USERS}) * abs(hashtext(copy || run_id) % {USERS}) / {USERS}"
    changed = {
        "run_id": "'r' || left(md5(run_id || copy), 15)",
        "record_id": "record_id || '.' || copy",
        **{key: f"{key} + copy * {TEMPLATES}" for key in ("job_id", "story")},
        **{key: f"{key} + {shift}" for key in ("slurm_start", "slurm_end", "submit", "eligible")},
        **{
            key: f"{key} + {shift} * interval '1 s'"
            for key in ("started_at", "ended_at", "seen_at", "window_start", "window_end")
        },
        "day": f"day + floor(({shift} + {START % 86400}) / 86400.0)::int",
        "uid": f"10000 + {owner}",
        "user_name": f"'user' || {owner}",
        "account": f"'account' || {owner} % {ACCOUNTS}",
    }
    for table in tables:
        columns = [column.name for column in metadata.tables[table].c]
        recent = f"WHERE copy < {of * TIMELINE_DAYS // 361 + 1}" if table == "timelines" else ""
        series = f"generate_series({copies.start}, {copies.stop - 1}, {copies.step}) AS copy"
        values = ", ".join(changed.get(column, column) for column in columns)
        server.sql(
            f"INSERT INTO {table} ({', '.join(columns)}) SELECT {values} FROM {series}, template_{table} {recent}", name
        )
    server.sql("VACUUM ANALYZE; CHECKPOINT", name)
