"""The default power limits of NVIDIA's cards, for a log that names its card but has no limit."""

import re

# Watts, by the name that nvidia-smi prints. A model whose limit differs between makes, such as the GH200, is left out.
_LIMITS = {
    "B200": 1000,
    "H200|H100 80GB HBM3|H100 SXM5 80GB|H800": 700,
    "H200 NVL": 600,
    "RTX 5090": 575,
    "RTX 4090": 450,
    "H100 NVL|A100-SXM4-[48]0GB|A800-SXM4-80GB": 400,
    "H100 PCIe|L40S|RTX 3090": 350,
    "A100 80GB PCIe|A40|A10G|L40|RTX A6000|RTX 6000 Ada Generation|[VP]100-SXM2-(16|32)GB": 300,
    "A100-PCIE-40GB|(V100S?|P100)-PCIE-(12|16|32)GB|RTX 2080 Ti|GTX 1080 Ti": 250,
    "RTX A5000": 230,
    "A30": 165,
    "A10": 150,
    "L4": 72,
    "T4": 70,
}


def default_power_limit(model: str) -> float | None:
    """Returns the watts that a card of this model may draw as it is sold, or None if that is not known."""
    fitting = (
        watts for names, watts in _LIMITS.items() if re.fullmatch(f"(NVIDIA |Tesla |GeForce )*({names})", model, re.I)
    )
    return next(fitting, None)
