"""The parameters of a request, checked, and turned into the CLI's filters."""

from flask import g, request

from slurm_gpustats.errors import InputError, suggestion
from slurm_gpustats.model.filters import Filter
from slurm_gpustats.query.defaults import clusters_meant
from slurm_gpustats.query.filter_words import parse_filter, with_search, words
from slurm_gpustats.web.mistakes import FieldError, in_field
from slurm_gpustats.web.window import WINDOW, days_of, window_of

_LISTS = ("user", "account", "partition", "qos", "state", "name", "job", "nodes")  # in parse_filter's order
FILTERS = (*_LISTS, "search", "workdir", "cluster", *WINDOW)
EVERYONE = "all"
_LONGEST_VALUE = 200


def parameters(*known: str) -> dict[str, str]:
    """Returns the parameters that are not empty, since a form sends its empty fields too."""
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
    g.given = given  # links pass these on
    return given


def is_plain_value(value: object) -> bool:
    """Whether a filter that is given this text matches just that, and not a list, a range or everyone."""
    if not isinstance(value, str) or not 0 < len(value) <= _LONGEST_VALUE:
        return False
    return value.isprintable() and value == value.strip() and value.lower() != EVERYONE and not set(value) & set(",[")


def number(given: dict[str, str], name: str, default: int, most: int) -> int:
    text = given.get(name, str(default))
    if not (text.isascii() and text.isdigit() and 1 <= int(text) <= most):
        raise FieldError(name, f"{name} must be a whole number from 1 to {most:,}")
    return int(text)


def clusters(given: dict[str, str]) -> list[str]:
    return clusters_meant(g.finder.settings, words([given.get("cluster", "")]))


def filter_of(given: dict[str, str]) -> Filter:
    """Returns the filter that the parameters give. It also notes the window's days in `g.days`, for the form."""
    window = window_of(given)
    g.days = days_of(window)
    for name in given:  # each is first read alone, so that a mistake has its field
        with in_field(name):
            _without_window({name: given[name]})
    return _without_window(given)._replace(start=window.start, end=window.end, clusters=clusters(given))


def _without_window(given: dict[str, str]) -> Filter:
    users, *others = ([given[name]] if name in given else [] for name in _LISTS)
    where = parse_filter([] if users == [EVERYONE] else users, *others, start=None, end=None)
    return with_search(where, given.get("search"), given.get("workdir"), is_local=False)
