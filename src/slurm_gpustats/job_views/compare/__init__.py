"""`sgpu compare`."""
