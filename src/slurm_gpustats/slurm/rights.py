"""Who may see whose jobs, by the rules of Slurm's PrivateData=jobs."""

import pwd
import shutil
import threading
import time

from slurm_gpustats.errors import UnreachableError
from slurm_gpustats.model.filters import Viewer
from slurm_gpustats.slurm.commands import run_slurm
from slurm_gpustats.slurm.private_data import slurm_user, slurmdbd_config
from slurm_gpustats.syslog import Syslog

_SECONDS = 5
_KEPT_SECONDS = 60.0
_UNKNOWN_RIGHTS = "operators and coordinators see only their own jobs"
_LOG = Syslog()


class Rights:
    """Keeps each user's rights for a minute."""

    def __init__(self, admins: list[str]) -> None:
        self._admins = admins
        self._locks: dict[int, threading.Lock] = {}
        self._known: dict[int, tuple[float, Viewer | None]] = {}

    def of(self, uid: int) -> Viewer | None:
        with self._locks.setdefault(uid, threading.Lock()):
            if uid not in self._known or time.monotonic() - self._known[uid][0] > _KEPT_SECONDS:
                self._known[uid] = time.monotonic(), viewer_for(uid, self._admins)
            return self._known[uid][1]


def viewer_for(uid: int, admins: list[str]) -> Viewer | None:
    """The limits on what this user may see, or None if they may see everything.

    Where Slurm cannot be asked, a user sees their own jobs alone.
    """
    if uid == 0:
        return None
    try:
        name = pwd.getpwuid(uid).pw_name
        return None if name in admins or name == slurm_user() else _by_slurms_rules(uid, name)
    except UnreachableError as error:
        _LOG.once(f"{_UNKNOWN_RIGHTS}: {error}", cause="rights")
        return Viewer(uid)
    except KeyError:
        return Viewer(uid)


def rights_trouble() -> str | None:
    """Why Slurm will never be asked for anyone's rights, if that is so."""
    cure = "put Slurm's commands on PATH, as `sgpu admin install --units` does"
    return None if shutil.which("sacctmgr") else f"{_UNKNOWN_RIGHTS}, since sacctmgr is not found; {cure}"


def _by_slurms_rules(uid: int, name: str) -> Viewer | None:
    for user, level, coordinated in _table(["user", f"name={name}", "withcoord"], "User", "AdminLevel", "Coordinators"):
        # sacctmgr ignores case, but slurmdbd gives rights to the uid that its own spelling has.
        if pwd.getpwnam(user).pw_uid != uid:
            continue
        if level in ("Administrator", "Operator"):
            return None
        accounts = [account for account in coordinated.split(",") if account]  # with their sub-accounts
        if accounts and _coordinators_see_jobs():
            associations = _table(["association", f"accounts={','.join(accounts)}", "withdeleted"], "Account", "User")
            return Viewer(uid, accounts, sorted({member for _, member in associations if member}))
    return Viewer(uid)


def _coordinators_see_jobs() -> bool:
    """Whether slurmdbd is known to run without DisableCoordDBD, which Slurm has from 24.05."""
    return slurmdbd_config().get("disablecoorddbd", "no") == "no"


def _table(what: list[str], *fields: str) -> list[list[str]]:
    output = run_slurm(["sacctmgr", "--noheader", "--parsable2", "show", *what, f"format={','.join(fields)}"], _SECONDS)
    return [cells for line in output.splitlines() if len(cells := line.split("|")) == len(fields)]
