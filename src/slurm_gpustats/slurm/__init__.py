"""What Slurm tells us: hook environment, configuration, cgroups, accounting, id and time syntax."""
