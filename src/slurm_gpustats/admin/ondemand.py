"""Writes the portal as an Open OnDemand app, which Passenger runs as each user."""

import shlex
import sys
from pathlib import Path

from slurm_gpustats.atomic_file import write_atomically
from slurm_gpustats.errors import InputError

_MANIFEST = """\
name: GPU use
category: Jobs
icon: fas://chart-bar
description: How well your jobs used their GPUs, and what to change.
"""
_ENTRY = """\
from slurm_gpustats.web.serving import ondemand_app

application = ondemand_app({config!r})
"""


def write_app(folder: Path, config: str) -> None:
    files = {
        "manifest.yml": _MANIFEST,
        "passenger_wsgi.py": _ENTRY.format(config=config),
        # OnDemand's wrapper for Passenger prefers an app's own Python to the system's.
        "bin/python": f'#!/bin/sh\nexec {shlex.quote(sys.executable)} "$@"\n',
    }
    try:
        for each in (folder, folder / "bin", folder / "public"):
            each.mkdir(parents=True, exist_ok=True)
            each.chmod(0o755)
        for name, text in files.items():
            write_atomically(
                str(folder / name), text.encode(), mode=0o755 if name == "bin/python" else 0o644, durable=False
            )
    except OSError as error:
        raise InputError(f"cannot write the app in {folder}: {error.strerror}; choose another folder") from None
