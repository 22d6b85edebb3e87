"""Starts the courier for the hooks, samplers and couriers of release 0.1.0, which know it by this path."""

import sys

from slurm_gpustats.node.courier.process import run_courier

if __name__ == "__main__":
    run_courier(*sys.argv[1:])
