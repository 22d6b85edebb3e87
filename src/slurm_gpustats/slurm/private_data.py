"""Finds out what Slurm keeps private, from slurm.conf, the controller and slurmdbd. Any one of them is enough."""

import os
import threading
import time
from collections.abc import Iterable

from slurm_gpustats.errors import UnreachableError
from slurm_gpustats.model.privacy import JOBS, PRIVATE_DATA, Privacy
from slurm_gpustats.settings.site import Settings
from slurm_gpustats.slurm.cluster import find_slurm_conf
from slurm_gpustats.slurm.commands import SlurmAbsentError, shown_config
from slurm_gpustats.slurm.config import Line, global_values, read_lines

_SECONDS = {"scontrol": 2.0, "sacctmgr": 5.0}
FRESH_SECONDS = 2.0
_lock = threading.Lock()
_answers: dict[tuple[str | None, ...], tuple[float, Line | UnreachableError]] = {}


def site_privacy(settings: Settings, noted: Iterable[str] = ()) -> Privacy:
    """Returns what is private now. `noted` is what the database says, which a machine without Slurm must go by."""
    if settings.private is False:
        return Privacy()
    slurms = slurm_privacy()
    values = {*slurms.values, *noted, *(JOBS if settings.private else ())}
    return Privacy(values, None if JOBS & values else slurms.doubt)


def slurm_privacy() -> Privacy:
    """Returns what Slurm says. A machine with no sign of Slurm hides nothing."""
    path, doubt = find_slurm_conf(os.environ), None
    told = [own] if (own := _read(path)) else []
    if not own or own.keys() & {"slurmctldhost", "controlmachine"}:
        try:
            told.append(_recent_config("scontrol"))  # this machine's copy of slurm.conf may be an old one
        except UnreachableError as error:
            if own is None and (os.path.exists(path) or not isinstance(error, SlurmAbsentError)):
                doubt = str(error)
    if any("slurmdbd" in each.get("accountingstoragetype", "") for each in told):
        try:
            told.append(slurmdbd_config())
        except UnreachableError as error:
            # Only root can read this file, and it may be an old copy, so it never lifts the doubt by its silence.
            told.append(_read(os.path.join(os.path.dirname(path), "slurmdbd.conf")) or {})
            doubt = str(error)
    values = private_values(",".join(each.get("privatedata", "") for each in told))
    return Privacy(values, None if JOBS & values else doubt)


def private_values(text: str) -> set[str]:
    """Reads a value of PrivateData. Slurm looks for each word's singular anywhere in it."""
    return {value for value in PRIVATE_DATA if value.removesuffix("s") in text.lower() or "all" in text.lower()}


def ask_ahead() -> None:
    """Starts asking Slurm, which is mostly waiting, so that the answer is at hand when it is needed."""
    threading.Thread(target=slurm_privacy, daemon=True).start()


def slurmdbd_config() -> Line:
    """Returns the running slurmdbd's settings, in lower case. Any user may ask for them. Raises UnreachableError."""
    config = _recent_config("sacctmgr")
    if "dbdhost" not in config:  # sacctmgr then prints slurm.conf's part alone, and exits 0
        raise UnreachableError("slurmdbd does not answer; check Slurm's daemons")
    return config


def slurm_user() -> str | None:
    return (_read(find_slurm_conf(os.environ)) or {}).get("slurmuser")


def _read(path: str) -> Line | None:
    try:
        return global_values(list(read_lines(path)))
    except OSError:
        return None


def _recent_config(program: str) -> Line:
    """Callers share an answer for a moment. A slow one is kept longer, so a daemon that hangs delays few of them."""
    key = (program, os.environ.get("SLURM_CONF"), os.environ.get("PATH"))
    with _lock:
        if key not in _answers or time.monotonic() > _answers[key][0]:
            began, answer = time.monotonic(), _ask(program)
            _answers[key] = began + FRESH_SECONDS + 3 * (time.monotonic() - began), answer
        answer = _answers[key][1]
    if isinstance(answer, UnreachableError):
        raise type(answer)(str(answer))
    return answer


def _ask(program: str) -> Line | UnreachableError:
    try:
        return shown_config(program, _SECONDS[program])
    except UnreachableError as error:
        return error
