"""The systemd units and the cron file: templates, and the code that fills them in for this machine."""

import os
import re
import shlex
import sys
from collections.abc import Callable
from pathlib import Path

from slurm_gpustats.errors import InputError
from slurm_gpustats.settings.paths import DEFAULT_PATH
from slurm_gpustats.settings.site import Settings, socket_path

_TEMPLATES = Path(__file__).parent


def unit_files(settings: Settings, settings_file: Path, path: str, node: str | None) -> dict[str, str]:
    """Each file's text, by its name. `path` is the PATH that has Slurm's commands."""
    variables = {"PATH": path, "SLURM_CONF": os.environ.get("SLURM_CONF") and os.path.abspath(os.environ["SLURM_CONF"])}
    variables["SGPU_CONFIG"] = None if str(settings_file) == DEFAULT_PATH else str(settings_file)
    words = {
        "SGPU": [sys.executable, "-I", "-m", "slurm_gpustats"],
        "NODE": ["--node", node] if node else [],
    }
    assignments = {name: value for name, value in variables.items() if value}
    sockets = {"SERVE_FOLDER": socket_path(settings, str(settings_file)), "WEB_FOLDER": settings.web.socket}
    for word in (*assignments.values(), *sockets.values(), *(word for each in words.values() for word in each)):
        if not word.isprintable():
            raise InputError(f"a unit cannot hold {word!r}; choose a plainer name")
    for_systemd = _values(words, lambda word: _systemd_word(word).replace("$", "$$"))
    for_systemd["ENVIRONMENT"] = "\n".join(f"Environment={_systemd_word(f'{k}={v}')}" for k, v in assignments.items())
    for name, socket in sockets.items():
        for_systemd[name] = f"ReadWritePaths={_systemd_word('-' + os.path.dirname(socket))}"
    for_cron = _values(words, lambda word: shlex.quote(word).replace("%", "\\%"))
    for_cron["ENVIRONMENT"] = "\n".join(f"{name}={value}" for name, value in assignments.items())
    return {
        template.name: _filled(template.read_text(), for_cron if template.suffix == ".cron" else for_systemd)
        for template in sorted(_TEMPLATES.glob("sgpu*"))
    }


def _values(words: dict[str, list[str]], quote: Callable[[str], str]) -> dict[str, str]:
    """Options follow a command, so they start with a space."""
    values = {name: "".join(f" {quote(word)}" for word in its) for name, its in words.items()}
    return values | {"SGPU": values["SGPU"].lstrip()}


def _systemd_word(word: str) -> str:
    word = word.replace("%", "%%")
    return word if re.fullmatch(r"[\w%/.:=@+,-]+", word) else '"' + re.sub(r'(["\\])', r"\\\1", word) + '"'


def _filled(template: str, values: dict[str, str]) -> str:
    return re.sub(r"@([A-Z_]+)@", lambda found: values[found[1]], template)
