"""NVIDIA's side of `VendorRules`: how CUDA and Slurm name its GPUs. It does not load the driver."""

import re
from collections.abc import Mapping
from itertools import takewhile

from slurm_gpustats.gpu.device import Found, Identity, Slot
from slurm_gpustats.gpu.nvidia.device_files import denied_files as denied_files
from slurm_gpustats.gpu.nvidia.device_files import gres_device
from slurm_gpustats.gpu.nvidia.slurm_numbers import resolve as resolve
from slurm_gpustats.gpu.nvidia.slurm_numbers import without_denied
from slurm_gpustats.model.enums import GpuMode
from slurm_gpustats.model.figures import Reason
from slurm_gpustats.slurm.config import NodeConfig
from slurm_gpustats.slurm.hook_environment import storable

VISIBLE_VARIABLE = "CUDA_VISIBLE_DEVICES"
SERVER_PROCESS = "nvidia-cuda-mps"  # the MPS server; the kernel cuts a name to 15 characters
DRIVER_FUNCTION = r"nvml\w+"
_UUID_PREFIXES = ("GPU-", "MIG-")


def job_slots(environment: Mapping[str, str]) -> list[Slot]:
    """Returns the GPUs that a hook's environment names. An empty variable means no GPU, not all of them."""
    numbers = _items(environment.get("SLURM_JOB_GPUS", ""))
    names = _items(environment.get(VISIBLE_VARIABLE, "")) or numbers
    labels = numbers if len(numbers) == len(names) else names
    return [_slot(label[:64], name) for label, name in zip(labels, names, strict=True)]


def shard_count(device: Identity, config: NodeConfig, gpus_on_node: int) -> int | None:
    """Returns the shards that gres.conf gives this device, or else its even part of the node's."""
    lines = [(gres_device(files) if files else None, count) for files, count in config.shards]
    own = sum(count for named, count in lines if named and named.covers(device))
    if own:
        return own
    of_node = sum(count for named, count in lines if named is None)  # Slurm spreads these evenly over the node's GPUs
    return max(1, of_node // (config.gpu_count or len(config.devices) or gpus_on_node)) if of_node else None


def device_file(device: Identity) -> str | None:
    return None if device.minor is None else f"/dev/nvidia{device.minor}"


def opens_card(path: str, card: Identity) -> bool:
    """Judges by the path alone. It may be any file of a user's, on a file system where `stat` would hang."""
    return path.endswith(f"/nvidia{card.minor}")


def has_unknown_order(cards: list[Found]) -> bool:
    """Whether the models differ. CUDA then puts the fastest first, unless the job sets CUDA_DEVICE_ORDER."""
    return len({card.identity.model for card in cards if not isinstance(card, Reason)}) > 1


def visible_gpus(
    cards: list[Found], failure: Reason | None, environment: Mapping[str, str]
) -> list[tuple[Slot, Found]]:
    """The GPUs that CUDA would give a program with this environment.

    Inside a job that Slurm confines, the cards that can be opened are numbered from 0.
    """
    listed = environment.get(VISIBLE_VARIABLE)
    entries = map(str.strip, (listed or "").split(","))
    # CUDA stops at the first entry that is not a device.
    names = list(dict.fromkeys(takewhile(lambda name: name.isdigit() or name.startswith(_UUID_PREFIXES), entries)))
    if failure:
        return [(_slot(name, name), failure) for name in (["?"] if listed is None else names)]
    cards = without_denied(cards)
    if listed is None:
        count = sum(1 if isinstance(card, Reason) else len(card.slices) or 1 for card in cards)
        names = [str(number) for number in range(count)]
    slots = [_slot(name if name.isdigit() else str(position), name) for position, name in enumerate(names)]
    return list(zip(slots, resolve(names, cards, None, "nvml"), strict=True))


def order_doubt(cards: list[Found], environment: Mapping[str, str]) -> str | None:
    """Returns a note if a program picks some cards by number, and CUDA may number them otherwise than NVML."""
    by_number = environment.get(VISIBLE_VARIABLE, "")[:1].isdigit()
    if not by_number or not has_unknown_order(cards) or environment.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID":
        return None
    if len(visible_gpus(cards, None, environment)) >= len(visible_gpus(cards, None, {})):
        return None
    return "the cards differ, and no process showed which one this number means; CUDA_DEVICE_ORDER=PCI_BUS_ID tells"


def _slot(label: str, name: str) -> Slot:
    uuid = name[:100] if name.startswith(_UUID_PREFIXES) else None
    return Slot(label, name, uuid, GpuMode.MIG if name.startswith("MIG-") else GpuMode.FULL)


def _items(text: str) -> list[str]:
    """The distinct items of a list like 0-2,5, with its ranges expanded."""
    items: list[str] = []
    for item in (item.strip() for item in text.split(",")):
        span = re.fullmatch(r"([0-9]{1,3})-([0-9]{1,3})", item)
        if span:
            items += map(str, range(int(span[1]), int(span[2]) + 1))
        elif item and item != "NoDevFiles":
            items.append(storable(item) or "")
    return list(dict.fromkeys(items))


def with_more_gpus(environment: Mapping[str, str], numbers: list[str]) -> dict[str, str]:
    """Returns the hook's variables rewritten to name these GPU numbers. They must add to those that it names."""
    names = {slot.label: slot.name for slot in job_slots(environment)}
    if not names.keys() < set(numbers):
        return {}
    numbers = sorted(numbers, key=int)
    visible = ",".join(names.get(number, number) for number in numbers)
    return {"SLURM_JOB_GPUS": ",".join(numbers), VISIBLE_VARIABLE: visible}
