"""One line of JSON each way. A request names a query and holds it as data; an answer holds records or an error."""

from typing import Any

from slurm_gpustats.core import query
from slurm_gpustats.core.records import Job

VERSION = 1
LARGEST_REQUEST_BYTES = 2**20
# For each method of a Source, the types of its query and of its answer.
METHODS: dict[str, tuple[Any, Any]] = {
    "about": (None, query.About),
    "jobs": (query.JobQuery, list[Job]),
    "usage": (query.UsageQuery, list[query.UsageRow]),
    "losses": (query.LossQuery, list[query.LossRow]),
    "cards": (query.Filter, query.CardReport),
    "health": (query.Filter, query.HealthReport),
}
