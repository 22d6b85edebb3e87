"""Finds jobs in the databases, and asks Slurm for what sync has not yet filled in."""

import time
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

from slurm_gpustats.analysis.assemble import assemble, with_times
from slurm_gpustats.analysis.story import newest_runs
from slurm_gpustats.core.errors import UnreachableError
from slurm_gpustats.core.query import About, Filter, JobQuery, JobRef, Source
from slurm_gpustats.core.records import RUNNING_STATES, Card, Job, JobInfo, Reason
from slurm_gpustats.core.settings import Settings
from slurm_gpustats.slurm import hostlist

_SLURM_SECONDS = 8.0
_GIVE_UP_SECONDS = 30 * 86400.0
_BEFORE_INSTALL = Reason("before_install", "the job started before sgpu was installed")


class Sources(NamedTuple):
    site: Source | None
    personal: Callable[[], Source | None]
    """Opened only when needed, since that costs more than the service's whole answer."""


class JobFinder:
    def __init__(self, settings: Settings, sources: Sources, warn: Callable[[str], None]) -> None:
        self.settings, self.sources, self._warn = settings, sources, warn

    @cached_property
    def cards(self) -> list[Card]:
        return self.sources.site.cards(Filter()).cards if self.sources.site else []

    def named(self, refs: list[JobRef], clusters: list[str], timelines: bool = True) -> dict[JobRef, list[Job]]:
        """Every run that each id names, assembled. Jobs that only Slurm knows are among them."""
        query = JobQuery(Filter(refs=refs, clusters=clusters), gpus=True, timelines=timelines)
        runs = self.sources.site.jobs(query) if self.sources.site else []
        unfound = [ref for ref in refs if not any(ref.names(run) for run in runs)]
        own = self._personal(query._replace(where=query.where._replace(refs=unfound))) if unfound else []
        if self.sources.site and (asking := [ref for ref in refs if ref.run_id is None and _may_have_more(ref, runs)]):
            needed = any(ref.task is not None or ref.offset is not None for ref in unfound)
            runs = self._with_slurm(runs, list(map(str, asking)), query, needed, ask_queue=True)
        elif waiting := [run for run in runs if run.awaits_sync]:
            runs = self._with_slurm(runs, _ids(waiting), query, needed=False)
        found = {}
        for ref in refs:
            its_runs = [run for run in runs if ref.names(run)]
            if not any(run.stays for run in its_runs):
                its_runs = [run for run in own if ref.names(run)] or its_runs
            found[ref] = [self.assembled(run) for run in its_runs]
        return found

    def listed(self, query: JobQuery, duplicates: bool = False) -> list[Job]:
        where = query.where
        runs = self.sources.site.jobs(query) if self.sources.site else []
        recent = time.time() - _GIVE_UP_SECONDS
        ids = _ids([run for run in runs if run.awaits_sync and (run.end is None or run.end > recent)])
        ids += [str(ref) for ref in where.refs if ref.run_id is None and _may_have_more(ref, runs)]
        settled = {run.run_id for run in runs if not query.gpus}
        if ids and self.sources.site:
            needed = bool(
                where.states or where.names or where.qos or any(str(ref) != str(ref.job_id) for ref in where.refs)
            )
            fresh = self._with_slurm([], ids, query._replace(where=Filter(clusters=where.clusters), gpus=True), needed)
            replaced = {(run.info.cluster, run.info.job_id) for run in fresh}
            runs = [run for run in runs if (run.info.cluster, run.info.job_id) not in replaced] + fresh
            settled -= {run.run_id for run in fresh}
        own = self._personal(query)
        settled |= {run.run_id for run in own if not query.gpus}
        jobs = [run if run.run_id in settled else self.assembled(run) for run in runs + own]
        jobs = [job for job in jobs if job.gpu_count and _matches(job, where)]
        return jobs if duplicates else newest_runs(jobs)

    def _personal(self, query: JobQuery) -> list[Job]:
        source = self.sources.personal()
        return source.jobs(query) if source else []

    @cached_property
    def _about(self) -> About:
        return self.sources.site.about() if self.sources.site else About(None, None)

    def assembled(self, run: Job) -> Job:
        if run.source == "slurm" and run.start is not None and run.start < (self._about.installed_at or 0) - 1:
            return assemble(run, _BEFORE_INSTALL)
        return assemble(run)

    def _with_slurm(
        self, runs: list[Job], ids: list[str], query: JobQuery, needed: bool, ask_queue: bool = False
    ) -> list[Job]:
        """These runs, and those of the same ids, as they would be after a sync. Nothing is written."""
        from slurm_gpustats.analysis.reconcile import reconcile

        infos = self._ask_slurm(list(dict.fromkeys(ids)), query.where.clusters, needed, ask_queue)
        if self.settings.private and (viewer := self._about.viewer):
            infos = list(filter(viewer.may_see, infos))
        by_job: dict[tuple[str | None, int | None], tuple[list[Job], list[JobInfo]]] = {}
        for info in infos:
            by_job.setdefault((info.cluster, info.job_id), ([], []))[1].append(info)
        unloaded = sorted({info.job_id or 0 for info in infos} - {run.info.job_id or 0 for run in runs})
        if unloaded and self.sources.site:
            more = query._replace(where=query.where._replace(refs=[JobRef(job_id) for job_id in unloaded]))
            runs = list({run.run_id: run for run in runs + self.sources.site.jobs(more)}.values())
        for run in runs:
            by_job.setdefault((run.info.cluster, run.info.job_id), ([], []))[0].append(run)
        results = []
        for its_runs, its_infos in by_job.values():
            results += reconcile(its_runs, [info for info in its_infos if info.slurm_start])
            results += [with_times(Job(f"r{0:015}", "slurm", info)) for info in its_infos if not info.slurm_start]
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
            infos = [account.info for account in Sacct(_SLURM_SECONDS, elsewhere).by_ids(ids)]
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


def _ids(runs: list[Job]) -> list[str]:
    return [str(run.info.job_id) for run in runs if run.info.job_id is not None]


def _may_have_more(ref: JobRef, runs: list[Job]) -> bool:
    """Whether Slurm could know more of this id than the database does."""
    named = [run for run in runs if ref.names(run)]
    if not named or any(run.awaits_sync for run in named):
        return True
    newest = max(named, key=lambda run: run.seen)
    is_whole_array = ref.task is None and newest.info.array_job_id == ref.job_id
    return newest.source in ("hook", "slurm") and (is_whole_array or newest.info.state in ("REQUEUED", "PREEMPTED"))


def _matches(job: Job, where: Filter) -> bool:
    info = job.info
    wanted = (
        (where.accounts, info.account),
        (where.partitions, info.partition),
        (where.qos, info.qos),
        (where.names, info.name),
    )
    if any(values and value not in values for values, value in wanted):
        return False
    if where.users and info.user not in where.users and str(info.uid) not in where.users:
        return False
    if where.refs and not any(ref.names(job) for ref in where.refs):
        return False
    if where.nodes and not set(where.nodes) & set(hostlist.expand(job.nodes or "")):
        return False
    if job.end is not None and (where.running or (where.start is not None and job.end < where.start // 1)):
        return False
    if where.end is not None and (job.seen if job.start is None else job.start) > where.end:
        return False
    return not where.states or _was_in_state(job, where)


def _was_in_state(job: Job, where: Filter) -> bool:
    """As in sacct: a job was RUNNING in any window that it overlaps, and in its final state at its end."""
    if "RUNNING" in where.states and (job.end is None or (where.start is not None and job.end >= where.start)):
        return job.info.state != "SUSPENDED" or "SUSPENDED" in where.states
    ended_in_time = job.info.state in RUNNING_STATES or where.end is None or (job.end or 0) <= where.end
    return job.info.state in where.states and ended_in_time
