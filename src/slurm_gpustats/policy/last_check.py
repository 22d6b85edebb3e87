"""The last check before scancel: every node's sampler, and then Slurm, must say now that the job is still due.

No clock is compared with another. An answer is known to be new because it repeats the question's nonce, and its age
is at most the time since the question, on this machine's stopwatch.

A courier contacts the database only once a minute. So a first question, which may wait that long, makes all of the
job's couriers attentive. Only the answers to a later one, which all come within seconds, can lead to a cancel.
"""

import os
from collections.abc import Callable
from typing import NamedTuple

from slurm_gpustats.model.questions import LAG_SECONDS, Answer
from slurm_gpustats.policy.observe import Observation, observe, with_answers
from slurm_gpustats.policy.site import Site
from slurm_gpustats.policy.snooze import UNSEEN_SECONDS
from slurm_gpustats.slurm.control import LiveJob

_FIRST_ANSWER_SECONDS = 75.0
_ANSWER_SECONDS = 4.5
_ANSWER_LIFE_SECONDS = 10.0 - LAG_SECONDS  # so scancel is over within 10 s of the last reading
_SCANCEL_SECONDS = 1.5
_TRIES = 3
_LOOK_SECONDS = 0.1


class Call(NamedTuple):
    """A question that has been put to all of a job's nodes."""

    job_id: int
    node_count: int
    nonce: str
    asked_at: float


class CalledOff(Exception):
    """The job must not be cancelled now. The message says why."""


class NoAnswer(CalledOff):
    """A node or Slurm did not answer in time, which is the site's to mend."""


def call_nodes(site: Site, seen: Observation) -> Call:
    call = Call(seen.job.info.job_id or 0, len(seen.nodes), os.urandom(8).hex(), site.stopwatch())
    site.board.ask(call.job_id, seen.nodes, call.nonce)
    return call


def answers_to(site: Site, call: Call, seconds: float = _FIRST_ANSWER_SECONDS) -> dict[str, Answer]:
    """Waits until all nodes have answered, or one says that the job is not idle, or the time is up."""
    answers: dict[str, Answer] = {}
    while True:
        answers = site.board.answers(call.job_id, call.nonce, answers)
        if len(answers) == call.node_count or _has_refusal(answers) or site.stopwatch() > call.asked_at + seconds:
            return answers
        site.sleep(_LOOK_SECONDS)


def last_check(site: Site, seen: Observation, first: dict[str, Answer], is_due: Callable[[Observation], bool]) -> float:
    """Returns the seconds within which scancel must be over, or raises CalledOff. `first` has the first answers."""
    if len(first) < len(seen.nodes):
        raise (CalledOff if _has_refusal(first) else NoAnswer)(with_answers(seen, first).doubt)
    for _ in range(_TRIES):
        call = call_nodes(site, seen)
        answers = answers_to(site, call, _ANSWER_SECONDS)
        why = with_answers(seen, answers).doubt
        if sum(each.node_run is not None for each in answers.values()) < call.node_count and not _has_refusal(answers):
            continue  # a node may only have been slow
        if why:
            raise CalledOff(why)
        slurm_asked_at, now = site.stopwatch(), site.clock()
        jobs = [job.on(site.cluster) for job in site.controller.jobs([seen.job.slurm_id])]
        if len(jobs) != 1 or not is_due(with_answers(observe(jobs[0], [seen.run] if seen.run else [], now), answers)):
            raise CalledOff(_what_changed(seen.job, jobs))
        left = min(call.asked_at + _ANSWER_LIFE_SECONDS, slurm_asked_at + UNSEEN_SECONDS) - site.stopwatch()
        if left >= _SCANCEL_SECONDS:
            return left
        why = "Slurm or the database was so slow that the nodes' answers grew old"
    raise NoAnswer(why)


def _what_changed(before: LiveJob, jobs: list[LiveJob]) -> str:
    if len(jobs) != 1 or jobs[0].info.state != "RUNNING":
        return "it no longer runs"
    if jobs[0].info.comment != before.info.comment:
        return "it has just been snoozed"
    return "the rule no longer applies to it"


def _has_refusal(answers: dict[str, Answer]) -> bool:
    """Whether a sampler itself has said that the job must be spared."""
    return any(each.node_run and each.doubt for each in answers.values())
