"""Holds what the nodes report against what Slurm runs, and finds the spells that go on."""

from typing import NamedTuple

from slurm_gpustats.accounting.credit import credit
from slurm_gpustats.accounting.spells import origins_of, spells_of, why_in_doubt
from slurm_gpustats.findings.gpu_time import judged_gpu_times, used_of
from slurm_gpustats.findings.hangs import seems_hung
from slurm_gpustats.model.job_info import JobInfo
from slurm_gpustats.model.node_record import NodeRun
from slurm_gpustats.model.questions import Answer
from slurm_gpustats.model.runs import RecordedRun
from slurm_gpustats.model.spells import Spell, SpellKind
from slurm_gpustats.policy.rules import without_busy_cores
from slurm_gpustats.policy.snooze import CLOCK_SKEW_SECONDS
from slurm_gpustats.settings.policy import Rule
from slurm_gpustats.settings.site import FindingSettings
from slurm_gpustats.slurm import hostlist
from slurm_gpustats.slurm.control import LiveJob
from slurm_gpustats.units import duration

_FRESH_SECONDS = 90.0 + CLOCK_SKEW_SECONDS  # enough for a warning; before a cancel, the nodes are asked
_LEAST_CLOCK_OFFSET = 10.0  # a smaller one is not measured
_ROUNDING_SECONDS = 0.1
_WORKED_AGAIN = "it has worked again"


class Observation(NamedTuple):
    job: LiveJob
    run: RecordedRun | None = None
    spells: list[Spell] = []
    """Those that go on, each up to the newest reading. Their times are by the nodes' clocks."""
    doubt: str | None = None
    pauses: list[Spell] = []
    """The idle spells after which it worked again."""

    @property
    def nodes(self) -> list[str]:
        return hostlist.expand(self.job.info.node_list or "")

    def spell_for(self, rule: Rule, findings: FindingSettings) -> Spell | None:
        spell = next((each for each in self.spells if each.kind == rule.when), None)
        if spell is None or self.run is None:
            return None
        if spell.kind == SpellKind.HANG and spell.end - spell.start >= rule.warn_after_seconds:
            return spell if seems_hung(credit(self.run), findings, rule.warn_after_seconds) else None
        if spell.kind == SpellKind.UNUSED_GPUS:
            judged = judged_gpu_times(credit(self.run), findings)
            if judged and not used_of(judged, findings):  # the others' work was only blips
                return None
        if rule.spare_busy_cores is None:
            return spell
        parts = without_busy_cores(spell, self.run.node_runs, rule.spare_busy_cores)
        return parts[-1] if parts and parts[-1].is_open else None


def observe(job: LiveJob, stored: list[RecordedRun], now: float) -> Observation:
    """`stored` are the running runs with this job id."""
    runs = [run for run in stored if _is_run_of(run, job.info)]
    if len(runs) != 1 or job.info.state != "RUNNING":
        return Observation(job, doubt="no record of this run has come from all of its nodes")
    run = runs[0]._replace(info=runs[0].info.updated_by(job.info))
    found, origins = spells_of(run), origins_of(run)
    newest = min(origins[each.node] + each.seen - (each.start or 0.0) for each in run.node_runs)
    doubt = why_in_doubt(run) or (None if found else "its sampler is of an earlier release")
    if not doubt and now - newest > _FRESH_SECONDS:
        doubt = f"a node's newest reading is over {duration(_FRESH_SECONDS)} old"
    spells = found.spells if found and not doubt else []
    fresh = [each for each in spells if each.is_open and now - each.end <= _FRESH_SECONDS and each.start < each.end]
    pauses = [each for each in spells if each.kind == SpellKind.IDLE and each.is_followed_by_work]
    return Observation(job, run, fresh, doubt, pauses)


def with_answers(seen: Observation, answers: dict[str, Answer]) -> Observation:
    """Carries the idle spell on to the moment of the nodes' answers. Unless all of them bear it out, it is in doubt."""
    spell = next((each for each in seen.spells if each.kind == SpellKind.IDLE), None)
    if spell is None or seen.run is None:
        return seen._replace(spells=[], doubt=seen.doubt or _WORKED_AGAIN)
    origins, node_runs, ends = origins_of(seen.run), [], []
    for stored in sorted(seen.run.node_runs, key=lambda each: each.node not in answers):  # a reason says the most
        if (answer := answers.get(stored.node)) is None:
            return seen._replace(spells=[], doubt=f"the node {stored.node} did not answer")
        live, doubt = answer.node_run, answer.doubt
        if doubt or live is None or answer.idle_since is None or live.record_id != stored.record_id:
            return seen._replace(spells=[], doubt=f"on {stored.node}, {doubt or 'another run answered'}")
        if origins[stored.node] + answer.idle_since > spell.start + _ROUNDING_SECONDS:
            return seen._replace(spells=[], doubt=_WORKED_AGAIN)
        node_runs.append(stored._replace(host_timeline=live.host_timeline))
        ends.append(origins[stored.node] + live.seen - (live.start or 0.0))
    return seen._replace(run=seen.run._replace(node_runs=node_runs), spells=[spell._replace(end=min(ends))])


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
