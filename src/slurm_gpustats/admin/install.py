"""Writes the settings and the hooks, and makes the database. It edits no file of Slurm's."""

import json
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from slurm_gpustats.admin.trust import import_locations, only_root_can_change, weaknesses
from slurm_gpustats.atomic_file import write_atomically
from slurm_gpustats.errors import InputError
from slurm_gpustats.model.settings import Settings, load_settings
from slurm_gpustats.node.hooks import HOOKS, SYSTEM_PATH, hook_script
from slurm_gpustats.node.spool.folders import Spool
from slurm_gpustats.store.database import Database
from slurm_gpustats.store.locations import open_for_writing, writer_url
from slurm_gpustats.store.migrate import migrate
from slurm_gpustats.store.roles import role_sql

_SYSTEM_DATABASE = "/var/lib/sgpu/sgpu.db"


class Plan(NamedTuple):
    """Where to install, with which settings, and the warnings to show."""

    folder: Path
    settings: Settings
    notes: list[str]

    @property
    def settings_file(self) -> Path:
        return self.folder / "sgpu.toml"

    def hook(self, name: str) -> Path:
        return self.folder / f"{name}.sh"


def plan_install(folder: str, database: str | None, writer_url_file: str | None, spool: str | None) -> Plan:
    """Decides what to install. An existing settings file wins over the options, since it is never overwritten."""
    home, is_root = Path(os.path.abspath(folder)), os.geteuid() == 0
    given = {
        "database": database,
        "writer_url_file": writer_url_file and os.path.abspath(writer_url_file),
        "spool": spool and os.path.abspath(spool),
    }
    plan = Plan(home, Settings(), [])
    if plan.settings_file.exists():
        settings = load_settings(str(plan.settings_file))
        ignored = [key for key, value in given.items() if value and value != getattr(settings, key)]
        notes = [
            f"{plan.settings_file} exists and was kept; to change {key}, edit it and run this again" for key in ignored
        ]
        return Plan(home, settings, notes)
    own_file = f"sqlite:///{_SYSTEM_DATABASE if is_root else home / 'sgpu.db'}"
    settings = Settings(
        database=database or (None if writer_url_file else own_file),
        writer_url_file=given["writer_url_file"],
        spool=given["spool"] or (Settings().spool if is_root else str(home / "spool")),
    )
    return Plan(home, settings, _warnings(settings))


def _warnings(settings: Settings) -> list[str]:
    if not settings.database:
        return ["without --database, users can query only through `sgpu admin serve`"]
    if Database(settings.database).has_password and not settings.writer_url_file:
        return ["every user can read the password in sgpu.toml, and write with it; give the writer a --writer-url-file"]
    return []


def check_trust(plan: Plan) -> None:
    """Refuses to install if the hooks could not import sgpu or, as root, if others could alter what root runs."""
    settings = plan.settings
    if os.geteuid() != 0:
        import_locations(sys.executable)
        return
    files = [str(plan.settings_file), *(str(plan.hook(name)) for name in HOOKS), str(plan.folder), settings.spool]
    for weakness in weaknesses(sys.executable, [*files, *filter(None, [settings.writer_url_file])]):
        raise InputError(f"root would run code that others can replace: {weakness}; {weakness.cure}")
    if secret := exposed_secret(settings):
        raise InputError(f"other users can read the writer's password; run `chmod 600 {secret}`")


def exposed_secret(settings: Settings) -> str | None:
    """Returns the path of the writer's URL file if other users have access to it."""
    path = settings.writer_url_file
    return path if path and os.path.exists(path) and os.stat(path).st_mode & 0o077 else None


def write_files(plan: Plan) -> list[Path]:
    """Writes the hooks and any new settings file, and makes the spool. Returns the paths that changed."""
    wanted = {plan.hook(name): (hook_text(plan, name), 0o755) for name in HOOKS}
    if not plan.settings_file.exists():
        wanted[plan.settings_file] = (_settings_text(plan.settings), 0o644)
    spool = Spool(plan.settings.spool, plan.settings.spool_limit_mib)
    try:
        _make_folder(plan.folder)
        changed = [path for path, (text, mode) in wanted.items() if _write(path, text, mode)]
        _make_folder(Path(spool.path).parent)
        if not os.path.isdir(spool.live) or os.stat(spool.path).st_mode & 0o077:
            changed.append(Path(spool.path))
        spool.create()
        os.chmod(spool.path, 0o700)
    except OSError as error:
        raise InputError(
            f"cannot write {error.filename}: {error.strerror}; run this as root, or choose another place"
        ) from None
    return changed


def hook_text(plan: Plan, name: str) -> str:
    return hook_script(
        name, sys.executable, str(plan.settings_file), os.path.normpath(plan.settings.spool), _hook_path()
    )


def create_database(
    settings: Settings, rejudge: bool = False, progress: Callable[[int], None] | None = None
) -> str | None:
    """Creates or migrates the database, and returns the schema revision that it had before."""
    database = open_for_writing(settings, timeout=86400)
    try:
        if database.sqlite_path:
            _make_folder(Path(database.sqlite_path).parent)
        return migrate(database, 0o600 if settings.private else 0o644, settings, rejudge, progress)
    except OSError as error:
        raise InputError(f"cannot make {database.name}: {error.strerror}; run this as root") from None


def roles_for(settings: Settings) -> str | None:
    """Returns the SQL that makes the database's roles, or None if it needs none."""
    has_writer = settings.writer_url_file and os.path.exists(settings.writer_url_file)
    writer = writer_url(settings) if has_writer else settings.database
    if not writer:
        return None
    return role_sql(Database(settings.database or writer), Database(writer), writer_is_known=bool(has_writer))


def slurm_lines(plan: Plan) -> list[str]:
    return [f"Prolog={plan.hook('prolog')}", f"Epilog={plan.hook('epilog')}", "PrologFlags=Alloc"]


def _hook_path() -> str:
    """Returns the hooks' PATH, with squeue's folder if that is safe, since samplers now and then ask squeue.

    That folder comes last, because many sites keep it on a network file system.
    """
    squeue = os.path.abspath(shutil.which("squeue") or "/usr/bin/squeue")
    folder = os.path.dirname(squeue)
    if folder in SYSTEM_PATH.split(":") or ":" in folder or (os.geteuid() == 0 and not only_root_can_change(squeue)):
        return SYSTEM_PATH
    return f"{SYSTEM_PATH}:{folder}"


def _settings_text(settings: Settings) -> str:
    comments = {
        "database": "The URL that users read by.",
        "writer_url_file": "A file that only root can read, with the URL that nodes write by.",
        "spool": "Records wait here, on each node's own disk. After a change, run `sgpu admin install` again.",
    }
    values = {key: getattr(settings, key) for key in comments}
    entries = [
        f"# {comments[key]}\n{key} = {json.dumps(value, ensure_ascii=False)}\n"
        for key, value in values.items()
        if value
    ]
    return "\n".join(["# Settings of slurm-gpustats. Its docs/settings.md lists them all.\n", *entries])


def _make_folder(path: Path) -> None:
    """Makes any missing folders with mode 755 whatever root's umask, so that users reach the settings and database."""
    for folder in reversed([each for each in (path, *path.parents) if not each.exists()]):
        folder.mkdir()
        folder.chmod(0o755)


def _write(path: Path, text: str, mode: int) -> bool:
    """Returns whether the file changed. It is replaced in one step, since a hook may be running."""
    if path.exists() and path.read_bytes() == text.encode() and path.stat().st_mode & 0o777 == mode:
        return False
    write_atomically(str(path), text.encode(), mode)
    return True
