"""The fields of a job, as the list, JSON, CSV and pages show them."""
