"""The accounts and partitions that a form offers."""

import time

from flask import g

from slurm_gpustats.model.filters import Filter
from slurm_gpustats.model.queries import UsageQuery
from slurm_gpustats.web.parameters import clusters
from slurm_gpustats.web.window import last_days

_NAMES = ["account", "partition"]
_DAYS, _KEPT_SECONDS = 31, 600


class Choices:
    """Those with jobs in the last month that the visitor may see. They are kept a while, since each form has them."""

    def __init__(self) -> None:
        self._known: dict[int, list[list[str | None]]] = {}
        self._until = 0.0

    def of(self, name: str) -> list[str]:
        """Returns the visitor's choices for "account" or "partition", in the page's clusters."""
        if time.monotonic() > self._until:
            self._known, self._until = {}, time.monotonic() + _KEPT_SECONDS
        groups = self._known.get(g.visitor.uid)
        if not groups:
            site, days = g.finder.sources.site, last_days(_DAYS)
            query = UsageQuery(Filter(), days["first_day"], days["last_day"], [*_NAMES, "cluster"], held_only=True)
            groups = self._known[g.visitor.uid] = [row.group for row in site.usage(query)] if site else []
        wanted = {each.lower() for each in clusters(g.given)}
        names = (group[_NAMES.index(name)] for group in groups if not wanted or (group[-1] or "").lower() in wanted)
        return sorted(set(filter(None, names)), key=str.lower)
