"""Logs of nvidia-smi and dcgmi, as people really have them. A log streams through these stages, many rows at a time:

1. `text` and `screen`: bytes to blocks of lines.
2. `reader`: lines to `rows`, through `smi_tables` or `delimited`. For the latter, `layout` reads a header with
   `titles` and `columns`. Both turn text into values with `cells` and `stamps`.
3. `timing` and `turns`: rows to each GPU's spans of time.
"""
