"""The parameters of a request, checked, and turned into the CLI's filters."""

from collections.abc import Collection
from datetime import tzinfo
from urllib.parse import urlencode

from flask import g, request, url_for

from slurm_gpustats.errors import InputError, suggestion
from slurm_gpustats.model.filters import Filter
from slurm_gpustats.query.defaults import clusters_meant, in_month
from slurm_gpustats.query.filter_words import parse_filter, with_search, words

FILTERS = (
    *("user", "nodes", "account", "partition", "qos", "state", "name", "search", "workdir"),
    *("cluster", "start", "end", "month"),
)
EVERYONE = "all"
_LONGEST_VALUE = 200


def parameters(*known: str) -> dict[str, str]:
    """Those that are not empty, since a form sends its empty fields too."""
    given = {}
    for name, values in request.args.lists():
        if name not in (*known, "token"):
            raise InputError(f"this page has no parameter {name[:40]!r}{suggestion(name[:40], list(known))}")
        if len(values) > 1 or len(values[0]) > _LONGEST_VALUE or not values[0].isprintable():
            raise InputError(f"give {name} once, as up to {_LONGEST_VALUE} printable characters")
        if values[0].strip() and name != "token":
            given[name] = values[0].strip()
    if "user" in request.args and given.get("user", EVERYONE).lower() == EVERYONE:
        given["user"] = EVERYONE  # also where the field was cleared
    g.given = given  # links pass the window on
    return given


def number(given: dict[str, str], name: str, default: int, most: int) -> int:
    text = given.get(name, str(default))
    if not (text.isascii() and text.isdigit() and 1 <= int(text) <= most):
        raise InputError(f"{name} must be a whole number from 1 to {most:,}")
    return int(text)


def clusters(given: dict[str, str]) -> list[str]:
    return clusters_meant(g.finder.settings, words([given.get("cluster", "")]))


def filter_of(given: dict[str, str], zone: tzinfo | None = None) -> Filter:
    def listed(name: str) -> list[str]:
        return [given[name]] if name in given else []

    users = [] if given.get("user") == EVERYONE else listed("user")
    lists = map(listed, ("account", "partition", "qos", "state", "name", "job", "nodes"))
    where = parse_filter(users, *lists, start=given.get("start"), end=given.get("end"), zone=zone)
    where = with_search(where, given.get("search"), given.get("workdir"), is_local=False)
    where = in_month(where, given["month"], g.finder.calendar) if "month" in given else where
    return where._replace(clusters=clusters(given))


def this_page(given: dict[str, str], without: Collection[str] = (), **changed: object) -> str:
    """The address of this page with some parameters changed."""
    kept = {name: value for name, value in given.items() if name not in without}
    return f"{url_for(request.endpoint or '', **(request.view_args or {}))}?{urlencode(kept | changed)}"
