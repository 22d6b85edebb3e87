"""The Prolog and the Epilog: shell templates, and the code that fills them in."""

import re
import shlex
from pathlib import Path

from slurm_gpustats.slurm.hook_environment import SAVED_VARIABLES

HOOKS = ("prolog", "epilog")
SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"


def hook_script(hook: str, python: str, settings: str, spool: str, path: str = SYSTEM_PATH) -> str:
    """The text of the "prolog" or the "epilog", with these paths filled in."""
    templates = Path(__file__).parent
    values = {"PATH": path, "PYTHON": python, "SETTINGS": settings, "SPOOL": spool}
    filled = {name: shlex.quote(value) for name, value in values.items()}
    filled["SAVED_VARIABLES"] = "".join(f'\\\n        "{name}=${{{name}-}}" ' for name in SAVED_VARIABLES).rstrip()
    common = re.sub(r"@([A-Z_]+)@", lambda found: filled[found[1]], (templates / "common.sh").read_text())
    return f"#!/bin/sh\n{common}\n{(templates / f'{hook}.sh').read_text()}"


def does_the_same(installed: str, current: str) -> bool:
    """Whether two hooks are the same apart from their comments and release 0.1.0's name for the courier."""

    def commands(script: str) -> list[str]:
        script = script.replace("slurm_gpustats.tasks.courier", "slurm_gpustats.node courier")
        return [line.partition(" # ")[0].strip() for line in script.splitlines() if not line.lstrip().startswith("# ")]

    return commands(installed) == commands(current)


def hook_value(script: str, name: str) -> str | None:
    """The value that a hook assigns to a variable (python, settings, spool or PATH), or None."""
    line = next((line for line in script.splitlines() if line.startswith(f"{name}=")), None)
    return shlex.split(line)[0].partition("=")[2] if line else None
