"""NVIDIA cards: NVML, DCGM, Xids, and which card each of Slurm's GPU numbers means."""

from slurm_gpustats.gpu.nvidia.xid_catalogue import KNOWN_XIDS
from slurm_gpustats.gpu.vendor import Vendor
from slurm_gpustats.gpu.words import VendorWords
from slurm_gpustats.model.figures import NVIDIA

WORDS = VendorWords(
    maker="NVIDIA",
    toolkit="CUDA",
    status_tool="nvidia-smi",
    visible_variable="CUDA_VISIBLE_DEVICES",
    network_debugging="NCCL_DEBUG=INFO",
    fault_noun="Xid",
    faults=KNOWN_XIDS,
    unclassified_action="See NVIDIA's Xid catalogue.",
)
VENDOR = Vendor(NVIDIA, WORDS)
