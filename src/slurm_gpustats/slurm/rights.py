"""Who may see whose jobs, by the rules of Slurm's PrivateData=jobs."""

import pwd

from slurm_gpustats.errors import UnreachableError
from slurm_gpustats.model.filters import Viewer
from slurm_gpustats.slurm.commands import run_slurm


def viewer_for(uid: int, admins: list[str]) -> Viewer | None:
    """The limits on what this user may see, or None if they may see everything.

    Where Slurm cannot be asked, a user sees their own jobs alone.
    """
    if uid == 0:
        return None
    try:
        name = pwd.getpwuid(uid).pw_name
        if name in admins:
            return None
        fields = "format=User,AdminLevel,Coordinators"
        output = run_slurm(
            ["sacctmgr", "--noheader", "--parsable2", "show", "user", f"name={name}", "withcoord", fields], 5
        )
    except (KeyError, UnreachableError):
        return Viewer(uid)
    for user, level, accounts in (line.split("|") for line in output.splitlines() if line.count("|") == 2):
        if user in (name, name.lower()):
            if level in ("Administrator", "Operator"):
                return None
            return Viewer(uid, [account for account in accounts.split(",") if account])
    return Viewer(uid)
