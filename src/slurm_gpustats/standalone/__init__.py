"""Measuring without the hooks: `sgpu run`, `sgpu import` and `sgpu watch --live`."""
