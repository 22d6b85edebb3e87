"""The process that measures a job's GPUs."""
