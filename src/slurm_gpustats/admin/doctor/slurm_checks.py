"""Checks of Slurm's own settings."""

import glob
import os
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from slurm_gpustats.errors import InputError, UnreachableError
from slurm_gpustats.model.diagnosis import Check, failed, passed, warned
from slurm_gpustats.model.settings import Settings
from slurm_gpustats.node.hooks import HOOKS
from slurm_gpustats.node.sampler.job_context import node_name
from slurm_gpustats.slurm import hostlist
from slurm_gpustats.slurm.cluster import find_slurm_conf
from slurm_gpustats.slurm.commands import run_slurm
from slurm_gpustats.slurm.config import Line, flags, global_values, read_lines

_IMPLY_ALLOC = {"alloc", "contain", "x11", "runinjob", "forcerequeueonfail"}
_RECONFIGURE = "then run `scontrol reconfigure`."


class Site(NamedTuple):
    """The lines of slurm.conf, or the problem with reading it."""

    slurm_conf: str
    lines: list[Line]
    problem: str | None = None

    def addresses(self) -> dict[str, str]:
        """Returns the address of each node that has GPUs, by its name."""
        addresses, gres = dict[str, str](), ""
        for line in self.lines:
            if line.get("nodename", "").upper() == "DEFAULT":
                gres = line.get("gres", gres)
            elif "nodename" in line and "gpu" in line.get("gres", gres):
                with suppress(InputError, ValueError):
                    hosts = hostlist.expand(line.get("nodeaddr") or line.get("nodehostname") or line["nodename"])
                    names = hostlist.expand(line["nodename"])
                    addresses |= zip(names, hosts * len(names) if len(hosts) == 1 else hosts, strict=True)
        return addresses

    def this_node(self) -> str:
        """Returns Slurm's name for this machine, which may differ from its host name."""
        name, addresses = node_name(os.environ), self.addresses()
        here = (node for node, address in addresses.items() if address in (name, "localhost", "127.0.0.1"))
        return name if name in addresses else next(here, name)


def read_site() -> Site:
    path = find_slurm_conf(os.environ)
    try:
        return Site(path, list(read_lines(path)))
    except OSError as error:
        return Site(path, [], str(error))


def check_slurm(site: Site, settings_file: str, settings: Settings) -> Iterator[Check]:
    if site.problem:
        yield failed(
            "slurm_conf", f"cannot read Slurm's settings: {site.problem}", "Set SLURM_CONF to slurm.conf's path."
        )
        return
    values = global_values(site.lines)
    for hook in HOOKS:
        yield _wiring(hook, os.path.join(os.path.dirname(os.path.abspath(settings_file)), f"{hook}.sh"), site)
    if flags(values.get("prologflags")) & _IMPLY_ALLOC:
        yield passed("prolog_flags", "the Prolog runs on every node as soon as it is allocated")
    else:
        message = "without PrologFlags=Alloc, a node is not measured until a step runs on it"
        yield failed(
            "prolog_flags", message, f"Add Alloc to PrologFlags in {site.slurm_conf}, and restart Slurm's daemons."
        )
    if "gres/gpu" not in values.get("accountingstoragetres", "").lower():
        message = "Slurm does not account for GPUs, so sync cannot notice GPU jobs that we have no data for"
        yield warned(
            "accounting", message, "Add gres/gpu, and gres/shard or gres/mps if used, to AccountingStorageTRES."
        )
    yield _privacy(site, values, settings)


def _wiring(hook: str, ours: str, site: Site) -> Check:
    """Checks that Slurm runs our hook, and in the right order among the site's other scripts."""
    key = hook.title()
    # Slurm runs the matches of a pattern in reverse alphabetical order, and stops at the first that fails.
    scripts = [path for line in site.lines if hook in line for path in sorted(glob.glob(line[hook]), reverse=True)]
    position = next((position for position, path in enumerate(scripts) if _runs(path, ours)), None)
    if position is None:
        cure = (
            f"Call {ours} from {scripts[0]}." if scripts else f"Add {key}={ours} to {site.slurm_conf}, {_RECONFIGURE}"
        )
        return failed(hook, f"Slurm's {key} does not run {ours}", cure)
    if hook == "epilog" and position:
        message = f"{scripts[0]} runs before our Epilog; if it fails ours is skipped, and a GPU reset in it is blocked"
        return warned(hook, message, "Give ours the name that sorts last, such as zz-sgpu.sh, so that it runs first.")
    if hook == "prolog" and position < len(scripts) - 1:
        message = f"{scripts[-1]} runs after our Prolog, so its time and any GPU test in it count as the job's"
        return warned(hook, message, "Give ours the name that sorts first, such as 00-sgpu.sh, so that it runs last.")
    return passed(hook, f"Slurm's {key} runs {ours}")


def _runs(script: str, ours: str) -> bool:
    """Whether the script is ours, is a copy of it, or calls it."""
    try:
        with open(script, errors="replace") as file, open(ours) as own:
            text = file.read(2**20)
            return text == own.read() or any(ours in line.partition("#")[0] for line in text.splitlines())
    except OSError:
        return False


def _privacy(site: Site, values: Line, settings: Settings) -> Check:
    private = flags(values.get("privatedata"))
    try:
        slurmdbd_conf = os.path.join(os.path.dirname(site.slurm_conf), "slurmdbd.conf")
        private |= flags(global_values(list(read_lines(slurmdbd_conf))).get("privatedata"))
    except OSError:
        with suppress(UnreachableError):
            lines = run_slurm(["sacctmgr", "show", "config"], 10).splitlines()
            private = private.union(
                *(flags(line.partition("=")[2]) for line in lines if line.startswith("PrivateData"))
            )
    if private & {"jobs", "all"} and not settings.private:
        cure = "Set private = true and run `sgpu admin serve`; docs/service.md has the steps."
        return warned(
            "privacy", "Slurm keeps jobs private (PrivateData=jobs), but sgpu shows every job to everyone", cure
        )
    return passed(
        "privacy", "users see their own jobs" if settings.private else "jobs are public, as they are in Slurm"
    )
