"""Runs the zoo, and prints each workload's reasons and the score. Exits 1 if the score is under its target."""

import argparse
import os
import sys
from pathlib import Path

from support import gpus, machine
from zoo.keeper import run_zoo
from zoo.workloads import WORKLOADS

LEAST_RIGHT = 0.9


def main():
    parser = argparse.ArgumentParser("scripts/zoo", description=__doc__)
    parser.add_argument("python", help="a Python that has PyTorch")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(WORKLOADS)}; all by default")
    parser.add_argument("--seconds", type=int, default=15, help="how long each one works")
    options = parser.parse_args()
    if unknown := set(options.names) - WORKLOADS.keys():
        parser.error(f"no workload is named {', '.join(unknown)}")
    os.umask(0o022)
    names, faulty, healthy = options.names or list(WORKLOADS), [], []
    print("| Workload | Its fault | Util | Reasons | Right | Load |\n|---|---|---|---|---|---|")
    with machine.temporary_folder() as folder:
        venv = machine.install_package(Path(os.environ.get("SGPU_TEST_INSTALL", folder)))
        for outcome in run_zoo(names, venv, gpus.build_library(folder / "nvml"), options.python, options.seconds):
            fault = WORKLOADS[outcome.name].reason
            (faulty if fault else healthy).append(outcome.is_right)
            reasons = ", ".join(f"{reason} {share:.0%}" for reason, share in outcome.shares.items())
            cells = (outcome.name, fault or "none", f"{outcome.util_percent:.0f}%", reasons)
            print(f"| {' | '.join(cells)} | {'yes' if outcome.is_right else '**no**'} | {os.getloadavg()[0]:.0f} |")
    print(f"\nFaulty: {sum(faulty)} of {len(faulty)} right. Healthy: {healthy.count(False)} of {len(healthy)} accused.")
    return int(sum(faulty) < LEAST_RIGHT * len(faulty) or not all(healthy))


sys.exit(main())
