"""Findings and comparison: records in, results out."""
