"""Finds jobs in the databases, and asks Slurm for what sync has not yet filled in."""

import time
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple, TypeVar

from slurm_gpustats.accounting.credit import credit, with_times
from slurm_gpustats.accounting.requeues import newest_runs
from slurm_gpustats.errors import UnreachableError
from slurm_gpustats.model.cards import Card
from slurm_gpustats.model.criteria import AllOf, criteria_of
from slurm_gpustats.model.enums import ReasonCode, RunSource
from slurm_gpustats.model.figures import Reason
from slurm_gpustats.model.filters import Filter, JobRef
from slurm_gpustats.model.job_info import JobInfo
from slurm_gpustats.model.queries import About, DataSource, RowQuery, RunQuery
from slurm_gpustats.model.runs import AnyRun, ListedRun, RecordedRun, Run, RunRow, SomeRun, awaits_sync
from slurm_gpustats.model.settings import Settings
from slurm_gpustats.query.matching_runs import meets, runs_by_ref

_SLURM_SECONDS = 8.0
_GIVE_UP_SECONDS = 30 * 86400.0
_PENDING_RUN_ID = "r" + "0" * 15  # a job that has not started has no run yet
_Listed = TypeVar("_Listed", bound=ListedRun)
_BEFORE_INSTALL = Reason(ReasonCode.BEFORE_INSTALL, "the job started before sgpu was installed")


class Sources(NamedTuple):
    """The site's data, if any is set up, and the user's own database."""

    site: DataSource | None
    personal: Callable[[], DataSource | None]
    """Opens the user's own database. It is called only when needed: that takes longer than a query to the service."""


class JobFinder:
    """Looks up runs, and brings those that sync has not reached up to date from Slurm, in memory."""

    def __init__(self, settings: Settings, sources: Sources, warn: Callable[[str], None]) -> None:
        self.settings, self.sources, self._warn = settings, sources, warn

    @cached_property
    def cards(self) -> list[Card]:
        return self.sources.site.cards(Filter()).cards if self.sources.site else []

    def named(self, refs: list[JobRef], clusters: list[str], timelines: bool = True) -> dict[JobRef, list[Run]]:
        """Returns every run that each id names, including jobs that only Slurm knows."""
        query = RunQuery(Filter(refs=refs, clusters=clusters), timelines)
        runs = self.sources.site.runs(query) if self.sources.site else []
        stored = runs_by_ref(refs, runs)
        unfound = [ref for ref in refs if not stored[ref]]
        personal = self.sources.personal() if unfound else None
        own = runs_by_ref(
            refs, personal.runs(RunQuery(query.where._replace(refs=unfound), timelines)) if personal else []
        )
        if self.sources.site and (asking := _ids_to_ask(stored)):
            # Only Slurm can tell which job id 7_3 or 7+1 has, so for those its answer is needed.
            needed = any(ref.is_part for ref in unfound)
            runs = self._with_slurm(runs, asking, query, needed, ask_queue=True)
        elif waiting := [run for run in runs if awaits_sync(run)]:
            runs = self._with_slurm(runs, _ids(waiting), query, needed=False)
        found = {}
        for ref, its_runs in runs_by_ref(refs, runs).items():
            if not any(run.node_runs for run in its_runs):  # the user may have measured it with `sgpu run`
                its_runs = own[ref] or its_runs
            found[ref] = [self.credited(run) for run in its_runs]
        return found

    def rows(self, query: RowQuery, duplicates: bool = False) -> list[ListedRun]:
        """The runs that pass a filter, for a list. With `duplicates`, every run of a job id and not just its newest."""
        stored = self.sources.site.rows(query) if self.sources.site else []
        current, fresh = self._refresh(stored, RunQuery(query.where))
        personal = self.sources.personal()
        own = personal.rows(query) if personal else []
        return _passing([*current, *fresh, *own], query.where, duplicates)

    def runs(self, query: RunQuery, duplicates: bool = False) -> list[Run]:
        """Returns the same runs as `rows`, but with each one's nodes and GPUs."""
        stored = self.sources.site.runs(query) if self.sources.site else []
        current, fresh = self._refresh(stored, query)
        personal = self.sources.personal()
        own = personal.runs(query) if personal else []
        return _passing([*map(self.credited, current), *fresh, *map(self.credited, own)], query.where, duplicates)

    def _refresh(self, stored: list[SomeRun], query: RunQuery) -> tuple[list[SomeRun], list[Run]]:
        """Returns the stored runs that can be used as they are, and fresh ones, updated from Slurm, for the rest."""
        where, recent = query.where, time.time() - _GIVE_UP_SECONDS
        ids = _ids([run for run in stored if awaits_sync(run) and (run.end is None or run.end > recent)])
        ids += _ids_to_ask(runs_by_ref(where.refs, stored))
        if not (ids and self.sources.site):
            return stored, []
        # Without Slurm's answer, these filters would silently leave jobs out.
        needed = bool(where.states or where.names or where.qos or any(ref.is_part for ref in where.refs))
        fresh = self._with_slurm([], ids, RunQuery(Filter(clusters=where.clusters), query.timelines), needed)
        replaced = {(run.info.cluster, run.info.job_id) for run in fresh}
        current = [run for run in stored if (run.info.cluster, run.info.job_id) not in replaced]
        return current, [self.credited(run) for run in fresh]

    @cached_property
    def _about(self) -> About:
        return self.sources.site.about() if self.sources.site else About(None, None)

    def credited(self, run: RecordedRun) -> Run:
        """Credits a run. If no node reported it because sgpu was not yet installed, that is given as the reason."""
        if run.source == RunSource.SLURM and run.start is not None and run.start < (self._about.installed_at or 0) - 1:
            return credit(run, _BEFORE_INSTALL)
        return credit(run)

    def _with_slurm(
        self, runs: list[RecordedRun], ids: list[str], query: RunQuery, needed: bool, ask_queue: bool = False
    ) -> list[RecordedRun]:
        """Returns these runs, and the others of the same ids, as they would be after a sync. Nothing is written.

        If Slurm cannot be reached, that is an error where its answer is `needed`, and otherwise a warning. With
        `ask_queue`, the controller is also asked about jobs that the accounting lacks or shows as pending.
        """
        from slurm_gpustats.accounting.reconcile import reconcile

        infos = self._ask_slurm(list(dict.fromkeys(ids)), query.where.clusters, needed, ask_queue)
        if self.settings.private and (viewer := self._about.viewer):
            visible = AllOf(criteria_of(Filter(), viewer))
            infos = [info for info in infos if meets(RunRow("", RunSource.SLURM, info), visible)]
        by_job: dict[tuple[str | None, int | None], tuple[list[RecordedRun], list[JobInfo]]] = {}
        for info in infos:
            _, its_infos = by_job.setdefault((info.cluster, info.job_id), ([], []))
            its_infos.append(info)
        unloaded = sorted({info.job_id or 0 for info in infos} - {run.info.job_id or 0 for run in runs})
        if unloaded and self.sources.site:
            more = query._replace(where=query.where._replace(refs=[JobRef(job_id) for job_id in unloaded]))
            runs = list({run.run_id: run for run in runs + self.sources.site.runs(more)}.values())
        for run in runs:
            its_runs, _ = by_job.setdefault((run.info.cluster, run.info.job_id), ([], []))
            its_runs.append(run)
        results = []
        for its_runs, its_infos in by_job.values():
            results += reconcile(its_runs, [info for info in its_infos if info.slurm_start])
            results += [
                with_times(RecordedRun(_PENDING_RUN_ID, RunSource.SLURM, info))
                for info in its_infos
                if not info.slurm_start
            ]
        return results

    def _ask_slurm(self, ids: list[str], clusters: list[str], needed: bool, ask_queue: bool) -> list[JobInfo]:
        from slurm_gpustats.slurm.cluster import local_cluster
        from slurm_gpustats.slurm.commands import SlurmAbsentError
        from slurm_gpustats.slurm.queue import queued_jobs
        from slurm_gpustats.slurm.sacct import Sacct

        elsewhere = clusters if clusters and clusters != [local_cluster() or clusters[0]] else []
        if elsewhere and elsewhere == [self.settings.cluster]:
            return []  # these settings are not for the cluster that this machine belongs to
        infos: list[JobInfo] = []
        try:
            infos = [record.info for record in Sacct(_SLURM_SECONDS, elsewhere).by_ids(ids)]
        except SlurmAbsentError:
            pass
        except UnreachableError as error:
            if needed:
                raise
            self._warn(f"names and states may be missing: {error}")
            return []
        # The accounting is a few seconds behind the controller.
        if ask_queue and not elsewhere and (not infos or any(info.state == "PENDING" for info in infos)):
            try:
                queued = queued_jobs(ids, _SLURM_SECONDS)
            except UnreachableError:
                return infos
            fresher = {info.job_id for info in queued}
            infos = [info for info in infos if info.state != "PENDING" or info.job_id not in fresher] + queued
        return infos


def _ids(runs: Sequence[AnyRun]) -> list[str]:
    return [str(run.info.job_id) for run in runs if run.info.job_id is not None]


def _ids_to_ask(stored: dict[JobRef, list[SomeRun]]) -> list[str]:
    return [str(ref) for ref, runs in stored.items() if ref.run_id is None and _may_have_more(ref, runs)]


def _may_have_more(ref: JobRef, named: Sequence[AnyRun]) -> bool:
    """Whether Slurm could know more of this id than the database does."""
    if not named or any(map(awaits_sync, named)):
        return True
    newest = max(named, key=lambda run: run.seen)
    is_whole_array = ref.task is None and newest.info.array_job_id == ref.job_id
    return newest.source in (RunSource.HOOK, RunSource.SLURM) and (
        is_whole_array or newest.info.state in ("REQUEUED", "PREEMPTED")
    )


def _passing(runs: list[_Listed], where: Filter, duplicates: bool) -> list[_Listed]:
    criteria = AllOf(criteria_of(where))
    passing = [run for run in runs if run.gpu_count and meets(run, criteria)]
    return passing if duplicates else newest_runs(passing)
