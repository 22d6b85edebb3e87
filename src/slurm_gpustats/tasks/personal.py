"""Saves a user's own runs in their own SQLite file."""

from slurm_gpustats.analysis.reconcile import run_id_for
from slurm_gpustats.core.calendar import Calendar
from slurm_gpustats.core.query import Filter, JobQuery, JobRef
from slurm_gpustats.core.records import NodeRecord
from slurm_gpustats.core.settings import Settings
from slurm_gpustats.store.reader import Reader
from slurm_gpustats.store.writer import Writer
from slurm_gpustats.tasks.databases import open_personal


def save(record: NodeRecord, settings: Settings) -> bool:
    """Returns whether it was new."""
    with open_personal(writable=True).connect() as connection:
        return Writer(connection, Calendar(settings.timezone)).deliver(record) > 0


def with_free_run_id(record: NodeRecord) -> NodeRecord:
    """The nodes of a step share a run id. A step that measures a second command moves on to the next."""
    reader = Reader(open_personal(writable=True))
    while True:
        runs = reader.jobs(JobQuery(Filter(refs=[JobRef(run_id=record.run_id)]), gpus=True))
        if all(stay.node != record.stay.node for run in runs for stay in run.stays):
            return record
        record = record._replace(run_id=run_id_for(record.run_id))
