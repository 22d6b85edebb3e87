"""Other tools' text: GPU logs, Jobstats records, Prometheus."""
