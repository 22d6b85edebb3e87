"""Logs of each kind, with random damage."""

import gzip
import re

from support.logs import csv_log, smi_tables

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


def damaged_log(chance):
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
