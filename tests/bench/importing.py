import random
import sys
import time

from bench.timing import peak_mib_of, ratio_row, run
from support import machine

# The least that any reader does: it splits each row and converts its numbers, but not its timestamp.
BARE_LOOP = """
import sys

def read(file):
    next(file)
    for line in file:
        stamp, index, name, utilisation, memory, power = line.split(", ")
        int(index), float(utilisation[:-2]), float(memory[:-4]), float(power[:-3])

read(open(sys.argv[1]))
"""


def write_log(path, size):
    """Eight GPUs, each second. Every reading is random, and a GPU is idle in a third of them."""
    chance = random.Random(0)
    readings = [
        f"{max(0, chance.randint(-50, 100))} %, {chance.randrange(0, 81920, 32)} MiB, {chance.uniform(60, 400):.2f} W"
        for _ in range(100_000)
    ]
    with path.open("w") as file:
        file.write("timestamp, index, name, utilization.gpu [%], memory.used [MiB], power.draw [W]\n")
        second = 0
        while file.tell() < size:
            for _ in range(1000):
                stamp = time.strftime("%Y/%m/%d %H:%M:%S", time.gmtime(1_790_000_000 + (second := second + 1)))
                late = chance.randrange(50)
                for gpu, cells in enumerate(chance.choices(readings, k=8)):
                    file.write(f"{stamp}.{late + gpu:03}, {gpu}, NVIDIA A100-SXM4-80GB, {cells}\n")


def cpu_seconds(command):
    usage = run(command, {})[1]
    return usage.ru_utime + usage.ru_stime


def measure(lab):
    with machine.temporary_folder() as folder:
        log = folder / "log.csv"
        command, peaks = [lab.venv / "bin/sgpu", "import", log], []
        for size in (10**7, 10**9):
            write_log(log, size)
            peaks.append(peak_mib_of(command, {}))
        ours, bare = cpu_seconds(command), cpu_seconds([sys.executable, "-c", BARE_LOOP, log])
    yield ratio_row("CPU to import a 1 GB log", ours, "a bare loop", bare, 4, "s")
    yield ratio_row("Memory to import it", peaks[1], "a 10 MB log", peaks[0], 1.1, "MiB")
