"""The site's one time zone. It is kept in the database, since that is all that its machines share.

It is the zone of the machine that made the database, until the setting names another. Each zone that the site has had
is a numbered mark, which has a time if it came from the setting.
"""

import time

import sqlalchemy as sa

from slurm_gpustats.model.calendar import Calendar, local_zone_name
from slurm_gpustats.model.runs import STILL_RUNNING
from slurm_gpustats.store.schema import marks, runs

UNMOVED = "unmoved before"
"""The runs that ended before this mark may have the days of another zone."""
_PREFIX = "timezone "
_ZONES = sa.select(marks).where(marks.c.name.startswith(_PREFIX)).order_by(marks.c.number)


def read_zone(connection: sa.Connection) -> str | None:
    names: list[str] = list(connection.scalars(_ZONES))
    return names[-1].removeprefix(_PREFIX) if names else None


def choose_zone(connection: sa.Connection, setting: str | None, may_go_back: bool) -> tuple[str, bool]:
    """Returns the zone that the site is to have, and whether that has yet to be stored.

    A setting that the site has left is taken for one machine's stale copy, unless it `may_go_back`.
    """
    was_set = {name.removeprefix(_PREFIX): bool(moment) for name, moment, _ in connection.execute(_ZONES)}
    current, wanted = next(reversed(was_set), None), Calendar(setting).name
    if wanted and (not was_set.get(wanted) or (may_go_back and wanted != current)):
        return wanted, True
    return current or local_zone_name(), not current


def store_zone(connection: sa.Connection, zone: str, is_setting: bool) -> None:
    """Within a transaction that keeps other writers from doing the same."""
    number = 1 + max((row.number for row in connection.execute(_ZONES)), default=0)
    if zone != read_zone(connection) and connection.scalar(sa.select(runs.c.run_id).limit(1)):
        connection.execute(marks.delete().filter_by(name=UNMOVED))
        connection.execute(marks.insert().values(name=UNMOVED, moment=STILL_RUNNING + 1))
    name = _PREFIX + zone
    connection.execute(marks.delete().filter_by(name=name))
    connection.execute(marks.insert().values(name=name, moment=time.time() if is_setting else None, number=number))
