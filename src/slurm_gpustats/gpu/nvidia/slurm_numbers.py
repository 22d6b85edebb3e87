"""Which device each of Slurm's GPU numbers means. docs/measuring.md gives the rules; none of them guesses."""

import re
from contextlib import suppress
from typing import NamedTuple

from slurm_gpustats.gpu.device import Found
from slurm_gpustats.model.enums import ReasonCode
from slurm_gpustats.model.figures import Reason
from slurm_gpustats.slurm.config import DeviceFiles, NodeConfig

_MIG_MINORS = "/proc/driver/nvidia-caps/mig-minors"


class GresDevice(NamedTuple):
    """A GPU as its device files in gres.conf identify it. `minor` is the N of /dev/nvidiaN."""

    minor: int | None
    capabilities: tuple[int, ...] = ()
    """For a MIG slice, the N of its nvidia-capN files."""


def gres_device(files: DeviceFiles) -> GresDevice:
    minors = [int(found[1]) for path in files if (found := re.search(r"nvidia(\d+)$", path))]
    capabilities = re.findall(r"nvidia-cap(\d+)", " ".join(files))
    return GresDevice(minors[0] if minors else None, tuple(map(int, capabilities)))


def _undecided(why: str) -> Reason:
    return Reason(ReasonCode.UNRESOLVED, f"cannot tell which GPU Slurm meant: {why}")


def resolve(names: list[str], cards: list[Found], config: NodeConfig | None, order: str) -> list[Found]:
    """The device that each of a job's GPU numbers or UUIDs means, or the reason why that cannot be told.

    `config` is None where Slurm's files could not be read; `order` is the setting sampler.gpu_order.
    """
    visible = [device for device in _in_nvml_order(cards) if not isinstance(device, Reason)]
    confined_with_job = order == "auto" and config is not None and "runinjob" in config.prolog_flags
    has_all = len(names) == len(visible) == len(_in_nvml_order(cards)) and config is None and order == "auto"
    takes_visible = order == "visible" or confined_with_job or has_all
    if takes_visible and len(visible) == len(names) and all(map(_is_number, names)):
        return list(visible)
    listed = _numbered(cards, config, order, confined_with_job)
    return [_by_number(int(name), listed) if _is_number(name) else _by_name(name, cards) for name in names]


def _is_number(name: str) -> bool:
    return name.isascii() and name.isdigit() and len(name) < 6


def _numbered(cards: list[Found], config: NodeConfig | None, order: str, inside_job: bool) -> list[Found] | Reason:
    """The list of devices that Slurm's numbers index, or the reason why it is not known."""
    if order == "visible":
        return _undecided("the GPUs that can be opened are not as many as the job's")
    if order == "minor":
        return _by_device_file(cards)
    if order == "nvml":
        return _in_nvml_order(cards)
    if config is None:
        return _undecided("slurm.conf cannot be read; the setting sampler.gpu_order settles it")
    if order == "auto" and not config.confined:
        return _in_nvml_order(cards)  # CUDA takes the number as its own ordinal
    if config.autodetect in ("nvml", "nvidia"):
        if inside_job:
            return _undecided("the job's cgroup hides the rest of the node")
        return _detected(cards, config)
    if not config.devices:
        return _undecided("gres.conf lists no device file for this node")
    return [_configured(gres_device(files), cards) for files in config.devices]


def _detected(cards: list[Found], config: NodeConfig) -> list[Found] | Reason:
    """The devices in the order in which Slurm's AutoDetect numbers them."""
    minors = {gres_device(files).minor for files in config.devices}
    if minors and config.autodetect == "nvidia":
        return [_configured(GresDevice(minor), cards) for minor in sorted(minors, key=lambda minor: minor or 0)]
    if minors:
        unseen = minors - {card.identity.minor for card in cards if not isinstance(card, Reason)}
        failed = sum(isinstance(card, Reason) for card in cards)
        if unseen and len(unseen) != failed:
            return _undecided("gres.conf and the driver list different devices")
        cards = [card for card in cards if (unseen if isinstance(card, Reason) else card.identity.minor in minors)]
    listed = _in_nvml_order(cards) if config.autodetect == "nvml" else _by_device_file(cards)
    if isinstance(listed, list) and config.gpu_count is not None and config.gpu_count < len(listed):
        return _undecided("slurm.conf gives the node fewer GPUs than are detected, and gres.conf does not say which")
    return listed


def _in_nvml_order(cards: list[Found]) -> list[Found]:
    listed: list[Found] = []
    has_slices = any(not isinstance(card, Reason) and card.slices for card in cards)
    for card in cards:
        listed += [card] if isinstance(card, Reason) else card.slices or [card]
        if isinstance(card, Reason) and has_slices:
            break  # it may have slices too, which would shift all later numbers
    return listed


def _by_device_file(cards: list[Found]) -> list[Found] | Reason:
    by_minor = {card.identity.minor: card for card in cards if not isinstance(card, Reason)}
    if not by_minor.keys() <= set(range(len(cards))):
        if len(by_minor) < len(cards) or None in by_minor:
            return _undecided("a card's device file is not known")
        return _in_nvml_order([by_minor[minor] for minor in sorted(by_minor, key=lambda minor: minor or 0)])
    return _in_nvml_order([by_minor.get(minor) or _absent("that GPU", cards) for minor in range(len(cards))])


def _configured(device: GresDevice, cards: list[Found]) -> Found:
    """The card or slice that a line of gres.conf names."""
    if device.minor is None:
        return _undecided("its file in gres.conf is not named like /dev/nvidia0")
    for card in cards:
        if not isinstance(card, Reason) and card.identity.minor == device.minor:
            if not device.capabilities:
                return card
            instance = _instance_of(device)
            return next((each for each in card.slices if each.identity.instance == instance), _absent("that slice", []))
    return _absent(f"/dev/nvidia{device.minor}", cards)


def _instance_of(device: GresDevice) -> tuple[int, int] | None:
    with suppress(OSError), open(_MIG_MINORS) as file:
        pattern = rf"^gpu{device.minor}/gi(\d+)/ci(\d+)/access (\d+)$"
        for gpu_instance, compute_instance, capability in re.findall(pattern, file.read(), re.MULTILINE):
            if int(capability) in device.capabilities:
                return int(gpu_instance), int(compute_instance)
    return None


def _by_number(number: int, listed: list[Found] | Reason) -> Found:
    if isinstance(listed, Reason):
        return listed
    return listed[number] if number < len(listed) else _undecided(f"no device is known to have the number {number}")


def _by_name(name: str, cards: list[Found]) -> Found:
    matches = []
    for card in cards:
        for device in () if isinstance(card, Reason) else (card, *card.slices):
            it = device.identity
            old_form = it.instance and f"MIG-{it.card_uuid}/{it.instance[0]}/{it.instance[1]}"
            if name in (it.uuid, old_form):
                return device
            if len(name) > len("GPU-") and it.uuid.startswith(name):  # CUDA takes a unique prefix
                matches.append(device)
    return matches[0] if len(matches) == 1 else _absent(name, cards)


def _absent(what: str, cards: list[Found]) -> Reason:
    """Why a device is missing: another card's failure to open if there is one, since it is most likely that card."""
    failure = next((card for card in cards if isinstance(card, Reason)), None)
    return failure or Reason(ReasonCode.NOT_FOUND, f"the driver does not list {what}")
