"""NVIDIA cards: NVML, DCGM, Xids, and which card each of Slurm's GPU numbers means."""
