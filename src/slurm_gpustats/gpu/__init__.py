"""GPUs behind a small protocol: NVML, DCGM and a simulation."""
