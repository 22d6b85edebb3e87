"""Who may see whose jobs, by the rules of Slurm's PrivateData=jobs."""

import pwd
import shutil

from slurm_gpustats.errors import UnreachableError
from slurm_gpustats.model.filters import Viewer
from slurm_gpustats.slurm.commands import run_slurm
from slurm_gpustats.syslog import Syslog

_SECONDS = 5
_UNKNOWN_RIGHTS = "operators and coordinators see only their own jobs"
_LOG = Syslog()


def viewer_for(uid: int, admins: list[str]) -> Viewer | None:
    """The limits on what this user may see, or None if they may see everything.

    Where Slurm cannot be asked, a user sees their own jobs alone.
    """
    if uid == 0:
        return None
    try:
        name = pwd.getpwuid(uid).pw_name
        return None if name in admins else _by_slurms_rules(uid, name)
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
    lines = (line.partition("=") for line in run_slurm(["sacctmgr", "show", "config"], _SECONDS).splitlines())
    settings = {key.strip().lower(): value.strip().lower() for key, _, value in lines}
    # If slurmdbd does not answer, sacctmgr prints slurm.conf's settings alone, and exits 0.
    return "dbdhost" in settings and settings.get("disablecoorddbd", "no") == "no"


def _table(what: list[str], *fields: str) -> list[list[str]]:
    output = run_slurm(["sacctmgr", "--noheader", "--parsable2", "show", *what, f"format={','.join(fields)}"], _SECONDS)
    return [cells for line in output.splitlines() if len(cells := line.split("|")) == len(fields)]
