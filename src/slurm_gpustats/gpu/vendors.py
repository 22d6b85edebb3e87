"""The registry of GPU vendors. No other module imports a vendor's folder."""

from slurm_gpustats.gpu import nvidia
from slurm_gpustats.gpu.words import VendorWords

VENDORS = {vendor.name: vendor for vendor in (nvidia.VENDOR,)}


def words_of(vendor: str | None) -> VendorWords:
    """Returns the words for the vendor that a record names. They are neutral if this release does not know it."""
    return VENDORS[vendor].words if vendor in VENDORS else VendorWords()
