"""Keeps the module path `tasks.courier`, which the installed hooks and running samplers of release 0.1.0 start."""
