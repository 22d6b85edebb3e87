"""The optional query service."""
