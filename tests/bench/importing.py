import time

from bench.timing import Row, peak_mib_of, ratio_row
from support import machine


def write_log(path, size):
    with path.open("w") as file:
        file.write("timestamp, index, name, utilization.gpu [%], memory.used [MiB], power.draw [W]\n")
        second = 0
        while file.tell() < size:
            for _ in range(1000):
                stamp = time.strftime("%Y/%m/%d %H:%M:%S", time.gmtime(1_790_000_000 + (second := second + 1)))
                cells = f"NVIDIA A100-SXM4-80GB, {second * 7 % 101} %, 61234 MiB, {200 + second % 997 / 10:.2f} W"
                file.writelines(f"{stamp}.00{gpu}, {gpu}, {cells}\n" for gpu in range(8))


def measure(lab):
    with machine.temporary_folder() as folder:
        peaks = []
        for size in (10**7, 10**9):
            write_log(folder / "log.csv", size)
            start = time.perf_counter()
            peaks.append(peak_mib_of([lab.venv / "bin/sgpu", "import", folder / "log.csv"], {}))
    yield ratio_row("Memory to import a 1 GB log", peaks[1], "a 10 MB log", peaks[0], 1.1, "MiB")
    yield Row("Time to import it", f"{time.perf_counter() - start:.0f} s")
