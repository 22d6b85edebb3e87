"""Per-job GPU accounting for Slurm."""

from slurm_gpustats.marks import mark, phase

__all__ = ["mark", "phase"]
__version__ = "0.1.0"
