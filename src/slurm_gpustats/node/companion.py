"""Starts the sampler for `sgpu watch --live` on a login node that still has release 0.1.0."""

import sys

from slurm_gpustats.node.sampler.user_sampler import run_user_sampler

if __name__ == "__main__":
    run_user_sampler(*sys.argv[1:])
