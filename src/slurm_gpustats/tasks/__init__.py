"""Holds only a module path that installed hooks and running samplers of release 0.1.0 start."""
