"""Asks the service for a job's report as text, since importing the code that writes one takes longer than sacct."""

import json
import os
import socket
import sys

from slurm_gpustats import __version__
from slurm_gpustats.errors import InputError
from slurm_gpustats.render.terminal import detect_terminal
from slurm_gpustats.settings.paths import settings_path, usual_socket

SHARED_VARIABLES = ("TZ", "SLURM_CONF")
"""The report depends on these, so the service declines unless it has the same."""
_SECONDS = 10.0


def show_served_report(config: str | None, arguments: list[str]) -> bool:
    """Prints the service's answer to `sgpu JOBID`, which may have --json and --verbose.

    Returns False, having shown nothing, for any other command, and if there is no service or it declines.
    """
    ids = [word for word in arguments if word not in ("--json", "--verbose", "-v")]
    if len(ids) != 1 or not ids[0][:1].isdigit():
        return False
    as_json, verbose = "--json" in arguments, "--verbose" in arguments or "-v" in arguments
    path = usual_socket(config)
    if not os.path.exists(path):
        from slurm_gpustats.settings.site import load_settings, socket_path

        try:
            path = socket_path(load_settings(config), config)
        except InputError:  # the usual way also knows the findings' keys, and so names the mistake better
            return False
    query = {"id": ids[0], "as_json": as_json, "verbose": verbose, "indented": sys.stdout.isatty()}
    query |= {"terminal": detect_terminal(sys.stdout)._asdict(), "settings": os.path.abspath(settings_path(config))}
    query |= {"release": __version__, "variables": [os.environ.get(name) for name in SHARED_VARIABLES]}
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(_SECONDS)
            connection.connect(path)
            connection.sendall(json.dumps({"report": query}).encode() + b"\n")
            with connection.makefile("rb") as answer:
                text = json.load(answer).get("result")
    except (OSError, ValueError):  # the usual way will say what is wrong
        return False
    if text:
        sys.stdout.buffer.write(text.encode(errors="backslashreplace"))
    return bool(text)
