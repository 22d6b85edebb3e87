"""Turns a result into a table, text, JSON, CSV or a page. It knows no particular job field or report."""
