"""The data that the other packages pass around: records, metrics, queries and settings. Standard library only.

Records are NamedTuples, because importing dataclasses alone would add a third to the start-up of `sgpu JOBID`.
"""
