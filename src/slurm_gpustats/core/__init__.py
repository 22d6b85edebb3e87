"""The metric catalogue, records, running statistics and settings. Standard library only."""
