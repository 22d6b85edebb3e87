"""The managers' reports. Each module here that has a `REPORT` defines one; the others hold what several share."""
