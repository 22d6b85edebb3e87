"""The records and enumerations that the other packages pass around. Standard library only.

Records are NamedTuples, because importing dataclasses alone would add a third to the start-up of `sgpu JOBID`.
"""
