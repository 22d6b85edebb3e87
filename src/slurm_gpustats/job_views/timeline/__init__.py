"""`sgpu JOBID --timeline`."""
