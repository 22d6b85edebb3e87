"""Checks of Slurm's own settings."""

import os
from collections.abc import Iterator

from slurm_gpustats.admin.site import Site, runs_ours
from slurm_gpustats.admin.wiring import IMPLY_ALLOC
from slurm_gpustats.model.diagnosis import Check, failed, passed, warned
from slurm_gpustats.node.hooks import HOOKS
from slurm_gpustats.slurm.config import flags

_RECONFIGURE = "then run `scontrol reconfigure`."
_SPELLINGS = {key.lower(): key for key in ("Prolog", "Epilog", "PrologFlags", "AccountingStorageTRES", "MailProg")}


def check_slurm(site: Site, settings_file: str) -> Iterator[Check]:
    if site.problem:
        yield failed(
            "slurm_conf", f"cannot read Slurm's settings: {site.problem}", "Set SLURM_CONF to slurm.conf's path."
        )
        return
    values = site.values
    yield _repeats(site)
    for hook in HOOKS:
        yield _wiring(hook, os.path.join(os.path.dirname(os.path.abspath(settings_file)), f"{hook}.sh"), site)
    if flags(values.get("prologflags")) & IMPLY_ALLOC:
        yield passed("prolog_flags", "the Prolog runs on every node as soon as it is allocated")
    else:
        message = "without PrologFlags=Alloc, a node is not measured until a step runs on it"
        yield failed(
            "prolog_flags", message, f"Add Alloc to PrologFlags in {site.slurm_conf}, and restart Slurm's daemons."
        )
    if "gres/gpu" not in flags(values.get("accountingstoragetres")):
        message = "Slurm does not account for GPUs, so sync cannot notice GPU jobs that we have no data for"
        yield warned(
            "accounting", message, "Add gres/gpu, and gres/shard or gres/mps if used, to AccountingStorageTRES."
        )


def _repeats(site: Site) -> Check:
    if not (keys := site.repeated_keys()):
        return passed("slurm_conf", f"{site.slurm_conf} gives no key twice")
    lost = "; ".join(f"{_SPELLINGS.get(key, key)} as {' and as '.join(site.given(key))}" for key in keys)
    cure = "Keep one line for each. `sgpu admin install --no-database` prints the merged lines for our keys."
    return failed(
        "slurm_conf", f"{site.slurm_conf}, with its includes, gives {lost}, and Slurm uses only the last", cure
    )


def _wiring(hook: str, ours: str, site: Site) -> Check:
    """Checks that Slurm runs our hook, and in the right order among the site's other scripts."""
    key = hook.title()
    scripts = site.hook_scripts(hook)  # Slurm stops at the first that fails
    position = next((position for position, path in enumerate(scripts) if runs_ours(path, ours)), None)
    if position is None:
        cure = (
            f"Call {ours} from {scripts[0]}, before any exit and with its environment."
            if scripts
            else f"Add {key}={ours} to {site.slurm_conf}, {_RECONFIGURE}"
        )
        return failed(hook, f"Slurm's {key} does not run {ours}", cure)
    if hook == "epilog" and position:
        message = f"{scripts[0]} runs before our Epilog; if it fails ours is skipped, and a GPU reset in it is blocked"
        return warned(hook, message, "Give ours the name that sorts last, such as zz-sgpu.sh, so that it runs first.")
    if hook == "prolog" and position < len(scripts) - 1:
        message = f"{scripts[-1]} runs after our Prolog, so its time and any GPU test in it count as the job's"
        return warned(hook, message, "Give ours the name that sorts first, such as 00-sgpu.sh, so that it runs last.")
    return passed(hook, f"Slurm's {key} runs {ours}")
