"""Logs of nvidia-smi and dcgmi, as people really have them. Each module is one stage of a stream:

text (bytes to lines), layout (lines to rows), cells and stamps (text to values), timing (rows to spans of time).
"""
