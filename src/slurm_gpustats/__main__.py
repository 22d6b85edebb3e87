"""`python -m slurm_gpustats` is `sgpu`."""

from slurm_gpustats.cli.entry import main

main()
