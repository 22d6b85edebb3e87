"""Checks of this machine: the hooks' files, the driver and the spool."""

import os
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from slurm_gpustats import units
from slurm_gpustats.admin.install import exposed_secret
from slurm_gpustats.admin.privacy import url_files
from slurm_gpustats.admin.site import Site
from slurm_gpustats.admin.trust import weaknesses
from slurm_gpustats.errors import InputError
from slurm_gpustats.gpu.device import Found
from slurm_gpustats.gpu.vendors import local_vendor
from slurm_gpustats.model.diagnosis import Check, NumberedGpu, failed, passed, skipped, warned
from slurm_gpustats.model.enums import ReasonCode
from slurm_gpustats.model.figures import Reason
from slurm_gpustats.node.hooks import HOOKS, hook_script, hook_value, is_usable
from slurm_gpustats.node.sampler.card_listing import NO_ANSWER
from slurm_gpustats.node.sampler.discovery import Discovery
from slurm_gpustats.node.spool.folders import Spool
from slurm_gpustats.settings.site import Settings
from slurm_gpustats.slurm.config import read_node_config

_DRIVER_SECONDS = 20.0
_LATE_SECONDS = 120.0


def check_hook_files(settings_file: str, settings: Settings) -> Iterator[Check]:
    folder = Path(settings_file).absolute().parent
    again = f"Run `sgpu admin install --dir {folder}` again."
    hooks, python = [folder / f"{hook}.sh" for hook in HOOKS], sys.executable
    for hook in hooks:
        if not os.access(hook, os.R_OK | os.X_OK):
            yield failed("hook_files", f"{hook} is missing or cannot be run", again)
            return
        text = hook.read_text(errors="replace")
        python, its_settings, spool, path = (
            hook_value(text, name) or "" for name in ("python", "settings", "spool", "PATH")
        )
        if not os.access(python, os.X_OK):
            yield failed("hook_files", f"{hook} runs {python}, which is gone", again)
            return
        current = hook_script(hook.stem, python, its_settings, spool, path)
        if spool != os.path.normpath(settings.spool) or not is_usable(text, current):
            yield failed("hook_files", f"{hook} is of another release or another spool, or has been edited", again)
            return
        if missing := [name for name in ("flock", "setsid", "logger") if not shutil.which(name, path=path)]:
            yield failed("hook_files", f"the hooks need {' and '.join(missing)}", "Install util-linux.")
            return
    yield passed("hook_files", "the hooks are in place and up to date")
    yield _trust(python, [settings_file, *map(str, hooks), settings.spool], settings)


def _trust(python: str, files: list[str], settings: Settings) -> Check:
    try:
        found = list(islice(weaknesses(python, [*files, *url_files(settings)]), 1))
    except InputError as error:
        return failed("ownership", str(error), "Install sgpu again, and run `sgpu admin install`.")
    except OSError as error:
        return skipped("ownership", f"cannot look at {error.filename}; run the doctor as root")
    if found:
        return failed("ownership", f"others can alter what root runs: {found[0]}", f"As root, {found[0].cure}.")
    if secret := exposed_secret(settings):
        return failed(
            "ownership", "other users can read the database's password", f"Run `chmod 600 {secret}`, and change it."
        )
    return passed("ownership", "only root can alter what root runs")


def check_gpus(settings: Settings, site: Site, node: str) -> tuple[Check, list[NumberedGpu]]:
    """Checks the driver, and returns the GPU that each of Slurm's numbers resolves to on this node."""
    discovery, words = Discovery(), local_vendor().words
    discovery.done.wait(_DRIVER_SECONDS)
    discovery.stop_listing()
    if discovery.failure:
        if site.lines and node not in site.addresses() and discovery.failure.code == ReasonCode.NO_DRIVER:
            return skipped("driver", f"{node} is not a GPU node; run the doctor on one too"), []
        cure = (
            "Reboot the node, or reload the driver."
            if discovery.failure.code != ReasonCode.NO_DRIVER
            else f"Install the {words.maker} driver."
        )
        return failed("driver", discovery.failure.message, f"{cure} {words.status_tool} must work."), []
    config = None
    with suppress(OSError):
        config = read_node_config(site.slurm_conf, node)
    count = (config and (config.gpu_count or len(config.devices))) or len(discovery.devices())
    numbers = [str(number) for number in range(count)]
    gpus = [
        _numbered(n, found)
        for n, found in enumerate(
            local_vendor().rules.resolve(numbers, discovery.cards, config, settings.sampler.gpu_order)
        )
    ]
    if problem := next((gpu for gpu in gpus if gpu.problem), None):
        cure = (
            f"Check the card with {words.status_tool}."
            if problem.problem == NO_ANSWER.message
            else f"Compare gres.conf with {words.status_tool}."
        )
        return failed("driver", f"GPU {problem.number}: {problem.problem}", f"{cure} See sampler.gpu_order."), gpus
    return passed("driver", f"driver {discovery.driver_version} shows {units.plural(len(gpus), 'GPU')} of {node}"), gpus


def _numbered(number: int, found: Found) -> NumberedGpu:
    if isinstance(found, Reason):
        return NumberedGpu(number, None, None, None, found.message)
    it = found.identity
    return NumberedGpu(number, local_vendor().rules.device_file(it), it.uuid, it.model)


def check_spool(settings: Settings) -> Iterator[Check]:
    spool = Spool(settings.spool, settings.spool_limit_mib)
    if not os.path.isdir(spool.path):
        yield failed("spool", f"{spool.path} is missing", "Run `sgpu admin install --no-database` on this node.")
        return
    kind, status = file_system_of(spool.path), os.stat(spool.path)
    if status.st_mode & 0o077:
        yield failed("spool", f"other users can enter {spool.path}", f"Run `chmod 700 {spool.path}`.")
    elif shortage := spool.shortage():
        yield failed("spool", f"the disk of {spool.path} is nearly out of {shortage}", "Free some, or move the spool.")
    elif kind in ("tmpfs", "ramfs") or is_networked(kind):
        harm = "can hang a hook" if is_networked(kind) else "loses undelivered records at a reboot"
        yield warned(
            "spool",
            f"{spool.path} is on {kind}, which {harm}",
            "Set `spool` to a local disk, if the node has one, and install again.",
        )
    else:
        yield passed("spool", f"{spool.path} is private, on {kind}")
    yield _undelivered(spool) if os.access(spool.path, os.R_OK) else skipped("undelivered", "only root can look")


def _undelivered(spool: Spool) -> Check:
    ages = []
    for path in (*spool.undelivered(), *spool.spare.undelivered()):
        with suppress(OSError):
            ages.append(time.time() - os.lstat(path).st_mtime)
    waiting = f"{units.plural(len(ages), 'record')} in the spool, the oldest for {units.duration(max(ages, default=0))}"
    if ages:
        report = failed if max(ages) > _LATE_SECONDS else warned
        return report("undelivered", waiting, "Run `sgpu admin flush`, which says what is in the way.")
    if rejected := os.path.isdir(spool.rejected) and os.listdir(spool.rejected):
        message = f"{units.plural(len(rejected), 'file')} could not be read, and lie in {spool.rejected}"
        return warned("undelivered", message, "Syslog has the reason for each. Remove them when you have looked.")
    return passed("undelivered", "no record is waiting")


def file_system_of(path: str) -> str:
    """Returns the type of the file system that holds the path, such as ext4 or nfs."""
    real, kind, longest = os.path.realpath(path) + "/", "an unknown file system", -1
    with suppress(OSError), open("/proc/self/mounts") as mounts:
        for _, point, its_kind, *_ in map(str.split, mounts):
            point = point.replace("\\040", " ").rstrip("/") + "/"
            if real.startswith(point) and len(point) >= longest:
                kind, longest = its_kind, len(point)
    return kind


def is_networked(kind: str) -> bool:
    return kind.startswith(
        ("nfs", "lustre", "gpfs", "beegfs", "ceph", "cifs", "smb", "panfs", "wekafs", "fuse.", "9p", "afs")
    )
