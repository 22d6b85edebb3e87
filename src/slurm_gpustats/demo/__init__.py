"""`sgpu demo`: a few real short jobs and a simulated week, all on simulated GPUs."""
