"""Saves a user's own runs in their own SQLite file."""

from slurm_gpustats.accounting.reconcile import run_id_for
from slurm_gpustats.model.filters import Filter, JobRef
from slurm_gpustats.model.node_record import NodeRecord
from slurm_gpustats.model.queries import RunQuery
from slurm_gpustats.settings.site import Settings
from slurm_gpustats.store.locations import open_personal
from slurm_gpustats.store.reader import Reader
from slurm_gpustats.store.writer import Writer


def save(record: NodeRecord, settings: Settings) -> bool:
    """Stores the record, and returns whether it was new."""
    with open_personal(writable=True).connect() as connection:
        return Writer(connection, settings).deliver(record) > 0


def with_free_run_id(record: NodeRecord) -> NodeRecord:
    """The record, with a run id under which its node has stored nothing yet.

    The nodes of a step share a run id. If the step measures a second command, each derives the same next id.
    """
    reader = Reader(open_personal(writable=True))
    while True:
        runs = reader.runs(RunQuery(Filter(refs=[JobRef(run_id=record.run_id)])))
        if all(node_run.node != record.node_run.node for run in runs for node_run in run.node_runs):
            return record
        record = record._replace(run_id=run_id_for(record.run_id))
