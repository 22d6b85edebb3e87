"""Holds what the nodes report against what Slurm runs, and finds the spells that are proven to go on now."""

from typing import NamedTuple

from slurm_gpustats.accounting.credit import credit
from slurm_gpustats.accounting.spells import spells_of, why_in_doubt
from slurm_gpustats.findings.gpu_time import judged_gpu_times
from slurm_gpustats.findings.hangs import find_hang
from slurm_gpustats.model.job_info import JobInfo
from slurm_gpustats.model.node_record import NodeRun
from slurm_gpustats.model.policy_settings import Rule
from slurm_gpustats.model.runs import RecordedRun
from slurm_gpustats.model.settings import FindingSettings
from slurm_gpustats.model.spells import Spell, SpellKind
from slurm_gpustats.policy.rules import without_busy_cores
from slurm_gpustats.slurm import hostlist
from slurm_gpustats.slurm.control import LiveJob

FRESH_SECONDS = 90.0
_CLOCK_SECONDS = 5.0
_LEAST_CLOCK_OFFSET = 10.0  # a smaller one is not measured


class Observation(NamedTuple):
    job: LiveJob
    run: RecordedRun | None = None
    spells: list[Spell] = []
    """Those that go on, each up to the moment until which it is proven."""
    doubt: str | None = None
    has_fast_clock: bool = False

    def spell_for(self, rule: Rule, findings: FindingSettings) -> Spell | None:
        spell = next((each for each in self.spells if each.kind == rule.when), None)
        if spell is None or self.run is None:
            return None
        if spell.kind == SpellKind.HANG and spell.end - spell.start >= rule.warn_after_seconds:
            run, own = credit(self.run), findings._replace(hang_seconds=rule.warn_after_seconds)
            return spell if find_hang(run, judged_gpu_times(run, own), own) else None
        if rule.spare_busy_cores is None:
            return spell
        parts = without_busy_cores(spell, self.run.node_runs, rule.spare_busy_cores)
        return parts[-1] if parts and parts[-1].is_open else None


def observe(job: LiveJob, stored: list[RecordedRun], now: float, had_fast_clock: bool) -> Observation:
    """`stored` are the running runs with this job id. `had_fast_clock` is what an earlier pass has seen of it."""
    runs = [run for run in stored if _is_run_of(run, job.info)]
    if len(runs) != 1 or job.info.state != "RUNNING":
        return Observation(job, doubt="no record of this run has come from all of its nodes")
    run = runs[0]._replace(info=runs[0].info.updated_by(job.info))
    is_fast = had_fast_clock or any(
        each.seen > now + _CLOCK_SECONDS or each.usual_clock_offset > 0 for each in run.node_runs
    )
    found, slurm_start = spells_of(run), job.info.slurm_start or 0
    # A Prolog that seems late may have a fast clock, whose readings are older than they look.
    ahead = max(0.0, *((each.start or 0.0) - slurm_start for each in run.node_runs)) if is_fast else 0.0
    newest = min(each.seen + max(0.0, slurm_start - (each.start or 0.0)) for each in run.node_runs) - ahead
    doubt = why_in_doubt(run) or (None if found else "its sampler is of an earlier release")
    doubt = doubt or (
        f"a node's newest reading is over {FRESH_SECONDS:g} s old" if now - newest > FRESH_SECONDS else None
    )
    spells = [each._replace(end=min(now, each.end - ahead)) for each in (found.spells if found else ()) if each.is_open]
    fresh = [each for each in spells if not doubt and now - each.end <= FRESH_SECONDS and each.start < each.end]
    return Observation(job, run, fresh, doubt, is_fast)


def _is_run_of(run: RecordedRun, info: JobInfo) -> bool:
    """The database may not have heard yet of a requeue, or of another job that has been given this id."""
    nodes = {each.node for each in run.node_runs if _is_part_of(each, info)}
    is_whole = len(nodes) == len(run.node_runs) and nodes == set(hostlist.expand(info.node_list or ""))
    return is_whole and run.info.uid == info.uid


def _is_part_of(node_run: NodeRun, info: JobInfo) -> bool:
    if node_run.ending or node_run.start is None or node_run.restart_count not in (None, info.restart_count):
        return False
    if node_run.slurm_start == info.slurm_start:
        return True
    # A Prolog from before Slurm's start is an earlier run's, unless the node's clock is known to be that slow.
    slow = min(0.0, node_run.usual_clock_offset)
    is_in_time = node_run.start - slow >= (info.slurm_start or 0) - _LEAST_CLOCK_OFFSET
    return is_in_time and (node_run.slurm_start is None or not slow)
