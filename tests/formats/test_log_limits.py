"""Any input gives a result or a refusal of one line. SGPU_FUZZ_ROUNDS=100000 makes the search a long one."""

import gzip
import io
import json
import os
import random
import re

import pytest

from slurm_gpustats.errors import InputError
from slurm_gpustats.query.job_results import results_of
from slurm_gpustats.standalone.import_logs import LogOptions, import_log
from support.logs import csv_log, imported, smi_tables
from support.measuring import SETTINGS

HEADER = "timestamp, index, utilization.gpu"
ROW = "2026/03/05 10:00:00.000, 0, 5\n"
TOO_LARGE = {
    "more than 500 columns": lambda: HEADER + ", x" * 500 + "\n",
    "more than 256 GPUs": lambda: csv_log(HEADER, *(f"{{at}}, {index}, 5" for index in range(257)), count=1),
    "more than 5 years": lambda: csv_log(HEADER, "{at}, 0, 5", period=366 * 86400, count=6),
    "over 10,000 rows": lambda: f"{HEADER}\n{ROW.replace('/05', '/04')}{ROW * 10_001}",
    "more than 32 different headers": lambda: "".join(f"{HEADER}, x{each}\n{ROW[:-1]}, 1\n" for each in range(33)),
    "after 2,000 tries": lambda: "".join(f"power.draw, x{each}\n" for each in range(2001)),
    "first 200,000 lines": lambda: "\n" * 200_001,
    "over 500 times its size": lambda: gzip.compress(b"\0" * 18_000_000),
}
SEEDS = [
    csv_log("timestamp, index, uuid, utilization.gpu [%], memory.used [MiB]", "{at}, 0, GPU-a, 90 %, 5 MiB", count=6),
    csv_log("Date;Time;host;gpu;util;mem_used_gb;power", "{at:%d.%m.%Y;%T};a;0;9,5;1.000,5;N/A", count=6),
    csv_log("0: elapsed_s,gpu_util,power_w", "0: {second},90,1e2", "1: {second},0,50", count=6),
    csv_log("timestamp,temperature.gpu,power.draw", '{at:%s}.25,"40",70', "{at:%s}.26,60,300", count=8),
    csv_log("#Date Time gpu pwr sm fb\n#YYYYMMDD HH:MM:SS Idx W % MB", "{at:%Y%m%d %T} 0 300 - 10", count=6),
    csv_log("#Entity GPUTL SMACT TOTEC POWER\nID", "GPU 0 80 0.5 {second}000 70", "GPU-I 1 N/A 1.02 5 N/A", count=6),
    smi_tables(3),
    "\x1b[1;24r" + smi_tables(1).replace("\n", "\r\n") + "\x1b[1;19H2\x1b[6;9H6\x1b[K\x1b[1;19H4\x1b[3P",
]
NOISE = [
    *"0123456789,.;:/-+ \t\n\r\"'|%#=[]()e²٣\0\x1b\ufeff\u2028",
    *("N/A", "ERR!", "1e999", "9" * 30, "9" * 400, "0000", "9999", " PM", "+99:99", "Z", "\x1b[9;9H", "\x1b[", "7: "),
    *("gpu", "index", "time", "date", "mem", "_ms", "[GiB]", "power.draw", "pid", "Feb 30"),
]
COLUMNS = ["timestamp,index,_,utilization.gpu,memory.used", "power.draw", "util=index", "timestamp=elapsed[ms]", "="]


@pytest.mark.parametrize("words", TOO_LARGE)
def test_each_limit_is_named(cli, words):
    assert words in imported(cli, TOO_LARGE[words](), status=2)


def damaged(chance):
    pieces = re.findall(r"\w+|\W", chance.choice(SEEDS))
    for _ in range(chance.choice([1, 1, 2, 5, 20])):
        at, noise, way = chance.randrange(len(pieces)), chance.choice(NOISE), chance.random()
        if way < 0.3:
            pieces = [noise if piece == pieces[at] else piece for piece in pieces]
        else:
            pieces[at] = noise + pieces[at] * chance.randrange(2) if way < 0.95 else "\n" + chance.choice(SEEDS)
    data = "".join(pieces).encode(chance.choice(["utf-8"] * 9 + ["utf-16"]))
    data = gzip.compress(data, mtime=0) if chance.random() < 0.1 else data
    return data[: chance.randrange(len(data) + 1)] if chance.random() < 0.2 else data


@pytest.mark.filterwarnings("error")
def test_a_damaged_log_is_read_or_refused():
    read = 0
    for seed in range(rounds := int(os.environ.get("SGPU_FUZZ_ROUNDS", 250))):
        chance = random.Random(seed)
        choices = ([None] * 15 + COLUMNS, [None] * 4 + [1, 1e-6, 86400], [None] * 4 + [1, 3], [None, None, "dmy"])
        try:
            record, _ = import_log(
                "log", io.BytesIO(damaged(chance)), LogOptions(*map(chance.choice, choices)), SETTINGS
            )
        except InputError as error:
            assert str(error).isprintable() and len(str(error)) < 1000, seed
            continue
        read += 1
        json.dumps([gpu.figures for gpu in record.gpus], allow_nan=False)
        assert all(0 <= (gpu.figures.mean("gpu_util_percent") or 0) <= 100 for gpu in record.gpus), seed
        assert len({gpu.slot for gpu in record.gpus}) == len(record.gpus) and results_of([record], SETTINGS), seed
    assert read > rounds / 4
