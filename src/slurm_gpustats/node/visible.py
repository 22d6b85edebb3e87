"""The GPUs that this process can see, for measuring without hooks. Inside a job they are numbered from 0."""

from collections.abc import Mapping
from itertools import takewhile

from slurm_gpustats.core.records import Reason
from slurm_gpustats.node.resolve import resolve
from slurm_gpustats.node.survey import Found, Survey
from slurm_gpustats.slurm.hook_environment import Slot


def choose_visible(survey: Survey, environment: Mapping[str, str]) -> list[tuple[Slot, Found]]:
    listed = environment.get("CUDA_VISIBLE_DEVICES")
    # CUDA stops at the first entry that is not a device.
    names = list(
        takewhile(
            lambda name: name.isdigit() or name.startswith(("GPU-", "MIG-")), map(str.strip, (listed or "").split(","))
        )
    )
    if survey.failure:
        return [(Slot(name, name), survey.failure) for name in (["?"] if listed is None else dict.fromkeys(names))]
    cards = [card for card in survey.cards if not (isinstance(card, Reason) and card.code == "no_permission")]
    if listed is None:
        names = [
            str(number) for number in range(sum(1 if isinstance(c, Reason) else len(c.slices) or 1 for c in cards))
        ]
    names = list(dict.fromkeys(names))
    found = resolve(names, cards, None, "nvml")
    labels = [name if name.isdigit() else str(position) for position, name in enumerate(names)]
    return [(Slot(label, name), each) for label, name, each in zip(labels, names, found, strict=True)]


def order_is_doubtful(survey: Survey, environment: Mapping[str, str]) -> bool:
    """CUDA puts the fastest card first and NVML does not, which matters among cards of different models."""
    by_number = environment.get("CUDA_VISIBLE_DEVICES", "")[:1].isdigit()
    mixed = len({card.identity.model for card in survey.cards if not isinstance(card, Reason)}) > 1
    return by_number and mixed and environment.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID"
