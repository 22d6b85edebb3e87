"""All that a GPU vendor's folder gives to the rest of the program."""

from typing import NamedTuple

from slurm_gpustats.gpu.words import VendorWords


class Vendor(NamedTuple):
    name: str
    """As records, the database and JSON name it."""
    words: VendorWords
