"""The Prolog and the Epilog: shell templates, and the code that fills them in."""

import re
import shlex
from itertools import product
from pathlib import Path

from slurm_gpustats.gpu.vendors import VENDORS
from slurm_gpustats.slurm.hook_environment import saved_variables

HOOKS = ("prolog", "epilog")
_SHARED_PARTS = ("leave_job", "marks")
SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"


def hook_script(hook: str, python: str, settings: str, spool: str, path: str = SYSTEM_PATH) -> str:
    """The text of the "prolog" or the "epilog", with these paths filled in."""
    values = {"PATH": path, "PYTHON": python, "SETTINGS": settings, "SPOOL": spool}
    filled = {name: shlex.quote(value) for name, value in values.items()} | _vendors_parts()
    common = re.sub(r"@([A-Z_]+)@", lambda found: filled[found[1]], _template("common"))
    return "\n".join(["#!/bin/sh", common, *map(_template, (*_SHARED_PARTS, hook))])


def _vendors_parts() -> dict[str, str]:
    """The parts of the templates that depend on the vendors' variables."""
    of_vendors = [vendor.rules.VISIBLE_VARIABLE for vendor in VENDORS.values()]
    lists = [*of_vendors, "SLURM_JOB_GPUS"]
    # A job has no GPU if each of those lists is empty or says NoDevFiles.
    no_gpus = (",".join(reversed(values)) for values in product(("", "NoDevFiles"), repeat=len(lists)))
    saved = "".join(f'\\\n        "{name}=${{{name}-}}" ' for name in saved_variables(of_vendors))
    return {
        "GPU_LISTS": ",".join(f"${{{name}-}}" for name in lists),
        "NO_GPUS": " | ".join(no_gpus),
        "SAVED_VARIABLES": saved.rstrip(),
    }


def _template(name: str) -> str:
    return (Path(__file__).parent / f"{name}.sh").read_text()


def is_usable(installed: str, current: str) -> bool:
    """Whether a hook is the current one. Comments do not count."""
    return _commands(installed) == _commands(current)


def _commands(script: str) -> list[str]:
    lines = (line.strip() for line in script.splitlines())
    return [line.partition(" # ")[0].strip() for line in lines if line and not line.startswith("# ")]


def hook_value(script: str, name: str) -> str | None:
    """The value that a hook assigns to a variable (python, settings, spool or PATH), or None."""
    line = next((line for line in script.splitlines() if line.startswith(f"{name}=")), None)
    return shlex.split(line)[0].partition("=")[2] if line else None
