"""Small logs in the shapes that real ones have."""

from datetime import datetime, timedelta

from support.gpus import MIB

START = datetime(2026, 3, 5, 10, 0)
# A GPU's two lines in each layout, and a third from driver 450 on.
LAYOUTS = {
    "418": (
        "|   {index}  Tesla V100-SXM2...  On   | 00000000:{bus}:00.0 Off |                    0 |",
        "| N/A   41C    P0  {power:>5} / 300W |  {memory:>8} / 16130MiB |   {util:>5}      Default |",
    ),
    "470 on Windows": (
        "|   {index}  NVIDIA GeForce ... WDDM  | 00000000:{bus}:00.0  On |                  N/A |",
        "|100%   41C    P2  {power:>5} /  N/A |  {memory:>8} / 24576MiB |   {util:>5}      Default |",
        "|                               |                      |                  N/A |",
    ),
    "535": (
        "|   {index}  NVIDIA A100-SXM4-80GB          Off | 00000000:{bus}:00.0 Off |                  Off |",
        "| 30%   41C    P0            {power:>5} / 400W |  {memory:>8} / 81920MiB |   {util:>5}   E. Process |",
        "|                                         |                      |             Disabled |",
    ),
    "580": (
        "|   {index}  NVIDIA B200                    On  |   00000000:{bus}:00.0 Off |                    0 |",
        "| N/A   41C    P0           {power:>5} / 1000W |  {memory:>8} / 183359MiB |   {util:>5}      Default |",
        "|                                         |                        |             Disabled |",
    ),
}
BUSY = {"util": "90%", "memory": "12000MiB", "power": "250W"}
IDLE = {"util": "0%", "memory": "0MiB", "power": "50W"}
BUSY_AND_IDLE = [(90, 12000, 250), (0, 0, 50)]


def smi_table(second, gpus=(BUSY, IDLE), layout="580", has_date=True):
    rule = "+" + "-" * (len(LAYOUTS[layout][0]) - 8) + "+"
    lines = [(START + timedelta(seconds=second)).ctime() + "       "] if has_date else []
    lines += [rule, "| NVIDIA-SMI 580.10       Driver Version: 580.10       CUDA Version: 13.0     |"]
    lines += ["| Fan  Temp  Perf  Pwr:Usage/Cap|         Memory-Usage | GPU-Util  Compute M. |"]
    for index, cells in enumerate(gpus):
        lines += [*(line.format(index=index, bus=f"{index + 1}A", **cells) for line in LAYOUTS[layout]), rule]
    lines += ["", rule, "| Processes:                                                                  |"]
    lines += ["|    0   N/A  N/A      4242      C   python                          11990MiB |", rule]
    return "\n".join(lines) + "\n"


def smi_tables(count=12, period=5, **options):
    return "".join(smi_table(turn * period, **options) for turn in range(count))


def csv_log(header, *rows, count=12, period=5, apart=0.0):
    """Each round has these rows, `apart` seconds from each other. In a row, {at} is its time."""
    lines = [
        row.format(at=START + timedelta(seconds=turn * period + position * apart), second=turn * period)
        for turn in range(count)
        for position, row in enumerate(rows)
    ]
    return "\n".join([header, *lines, ""])


def imported(cli, content, *options, status=0):
    (cli.folder / "log").write_bytes(content if isinstance(content, bytes) else content.encode())
    result = cli("import", cli.folder / "log", "--json", *options, status=status)
    return (result.json["jobs"][0], result.err) if status == 0 else result.err


def figures(job):
    """Each GPU's mean utilisation, peak MiB and mean watts."""
    gauges = [(gpu["gpu_util_percent"], gpu["memory_used_bytes"], gpu["power_watts"]) for gpu in job["gpus"]]
    return [
        (util and util["mean"], memory and memory["max"] / MIB, power and power["mean"])
        for util, memory, power in gauges
    ]
