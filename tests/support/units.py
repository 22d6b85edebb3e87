"""Runs a unit's command under the limits that its file sets, with the mounts that systemd would make for them."""

import re
import shlex
import subprocess
from contextlib import contextmanager

from support import machine, web

_HOMES = {"yes": "mode=000", "tmpfs": "mode=755"}


def confined(unit, command=None):
    """The command line. /tmp stays visible even with PrivateTmp, since the tests' own files are there."""
    machine.need("unshare", "setpriv", root=True)
    pairs = re.findall(r"(?m)^(\w+)=(.*)", unit.read_text())
    given, writable = dict(pairs), [value.lstrip("-") for key, value in pairs if key == "ReadWritePaths"]
    assert given["ProtectSystem"] == "strict"
    mounts = [f"[ ! -d {path} ] || mount --bind {path} {path}" for path in writable]
    mounts += [f"mount --rbind {path} {path}; mount -o remount,bind,ro {path}" for path in ("/tmp", "/var/tmp")]
    mounts += ["mount -o remount,bind,ro /"]
    mounts += [f"mount -t tmpfs -o ro,{_HOMES[given['ProtectHome']]} none {path}" for path in ("/root", "/home")]
    mounts += ["mount -t tmpfs none /var/tmp"] * (given.get("PrivateTmp") == "yes")
    kept = "".join(f",+{name[4:].lower()}" for name in given["CapabilityBoundingSet"].split())
    variables = [shlex.split(value)[0] for key, value in pairs if key == "Environment"]
    inner = ["setpriv", f"--bounding-set=-all{kept}", "--no-new-privs", "env", "-i", *variables]
    script = f'{"; ".join(mounts)}; cd /; exec "$@"'
    return ["unshare", "--mount", "sh", "-ec", script, "sh", *inner, *(command or shlex.split(given["ExecStart"]))]


@contextmanager
def listening(unit):
    """Yields the line with which the service or the portal starts."""
    with web.running(confined(unit), env={"PATH": machine.PATH}) as process:
        line = process.stdout.readline()
        assert line.startswith("Listening")
        yield line


def run(unit, *command):
    return subprocess.run(confined(unit, list(command)), env={"PATH": machine.PATH}, capture_output=True, text=True)
