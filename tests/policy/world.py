"""A simulated cluster on a virtual clock, whose truth is known. The policy and its record in SQL are the real ones."""

import math
from dataclasses import dataclass, field

from slurm_gpustats.errors import UnreachableError
from slurm_gpustats.model.enums import ReadingSource, RunSource
from slurm_gpustats.model.figures import Figures, Gauge
from slurm_gpustats.model.job_info import JobInfo
from slurm_gpustats.model.metrics import DECODER, UTIL
from slurm_gpustats.model.node_record import Gpu, NodeRecord, NodeRun
from slurm_gpustats.model.runs import RecordedRun
from slurm_gpustats.node.sampler.witness import answer_from
from slurm_gpustats.policy.enforce import enforce
from slurm_gpustats.policy.mailer import MailError
from slurm_gpustats.policy.site import Site
from slurm_gpustats.settings.policy import STARTING_RULE, PolicySettings
from slurm_gpustats.settings.site import Settings
from slurm_gpustats.slurm.control import LiveJob
from slurm_gpustats.stats.zeros import ZeroTracker
from slurm_gpustats.store.actions import ActionLog

START, HOUR, NEVER = 1_800_000_000, 3600, math.inf
_FIGURES = Figures({UTIL: Gauge(0, 0, 0, 1, ReadingSource.RING)})


@dataclass
class Card:
    """Each list has spans of true time."""

    work: list = field(default_factory=list)
    decoding: list = field(default_factory=list)
    unread: list = field(default_factory=list)
    bursts: list = field(default_factory=list)
    """Work that polls miss."""
    is_polled: bool = False
    trackers: dict = field(default_factory=dict, repr=False)

    def zeros(self, origin, until, view):
        """What the real tracker makes of its readings from `origin` on. Each view only moves forward in time."""
        tracker, read_until = self.trackers.get(view) or (ZeroTracker(), origin)
        work = self.work if self.is_polled else [*self.work, *self.bursts]
        edges = {edge for span in (*work, *self.decoding, *self.unread) for edge in span}
        for end in sorted(edge for edge in edges | {until} if read_until < edge <= until):
            start, read_until = read_until, end
            if not overlaps(self.unread, start, end):
                for key, spans in ((UTIL, work), (DECODER, self.decoding)):
                    tracker.add(key, start - origin, end - origin, 1.0 * overlaps(spans, start, end), self.is_polled)
        self.trackers[view] = tracker, read_until
        return tracker.result()


@dataclass
class Node:
    cards: list = field(default_factory=lambda: [Card()])
    prolog_delay: float = 1
    clock_offset: float = 0
    known_clock_offset: float = 0
    silent: list = field(default_factory=list)
    has_epilog: bool = True


@dataclass
class Life:
    job_id: int
    start: float = START
    end: float = START + 24 * HOUR
    nodes: list = field(default_factory=lambda: [Node()])
    suspended: list = field(default_factory=list)
    info: dict = field(default_factory=dict)
    cancelled_at: float | None = None

    @property
    def cards(self):
        return [card for node in self.nodes for card in node.cards]

    def runs_at(self, now):
        return self.start <= now < min(self.end, self.cancelled_at or NEVER)

    def live(self, now):
        state = "SUSPENDED" if overlaps(self.suspended, now, now + 0.001) else "RUNNING"
        info = self._info()._replace(
            state=state if self.runs_at(now) else "CANCELLED" if self.cancelled_at else "COMPLETED",
            slurm_start=int(self.start),
            node_list=",".join(f"n{index}" for index in range(len(self.nodes))),
            alloc_tres=f"gres/gpu={len(self.cards)}",
        )
        slurm_id = f"{info.array_job_id}_{info.array_task_id}" if info.array_job_id else str(self.job_id)
        return LiveJob(info, slurm_id, limit_end=self.start + 48 * HOUR)

    def recorded(self, now):
        """Its run as the database has it. A node reports each minute, and goes on if it has had no Epilog."""
        node_runs, gpus = [], []
        for index, node in enumerate(self.nodes):
            origin, until = self.start + node.prolog_delay, now - (now + self.job_id) % 60 - 10
            until = min([until, *(start for start, end in node.silent if start <= now < end)])
            if until > origin and (self.runs_at(now) or not node.has_epilog):
                record = self._record(index, until, "stored")
                node_runs.append(record.node_run._replace(record_id=record.record_id))
                gpus += record.gpus
        return RecordedRun(self.run_id, RunSource.HOOK, self._info(), node_runs=node_runs, gpus=gpus) if gpus else None

    def answer(self, index, nonce, now):
        """What a node's sampler says, from readings that lag as far as they may. None if it is silent."""
        node = self.nodes[index]
        if not self.runs_at(now) or overlaps(node.silent, now, now + 0.001):
            return None
        return answer_from(self._record(index, now - 1.9, "live"), nonce, now - self.start - node.prolog_delay)

    @property
    def run_id(self):
        return f"r{self.job_id}.{int(self.start) % 10**8}"

    def _record(self, index, until, view):
        node, name = self.nodes[index], f"n{index}"
        origin = self.start + node.prolog_delay
        told = {"restart_count": self._info().restart_count, "usual_clock_offset": node.known_clock_offset}
        node_run = NodeRun(name, origin + node.clock_offset, until + node.clock_offset, **told)
        gpus = [Gpu(name, "0", figures=_FIGURES, zeros=card.zeros(origin, until, view)) for card in node.cards]
        return NodeRecord(f"{self.run_id}.{name}", 0, RunSource.HOOK, self._info(), node_run, gpus)

    def _info(self):
        return JobInfo("test", self.job_id, restart_count=0, uid=1000, user="u", partition="gpu")._replace(**self.info)


def overlaps(spans, start, end):
    return any(its_start < end and start < its_end for its_start, its_end in spans)


class World:
    """It stands in for Slurm's controller, the stored runs, the nodes' couriers and the mailer.

    `now` is the true time. `meanwhile` is called at each step of a cancel, and may change the world or let time pass.
    """

    def __init__(self, connection, *lives, rules=(STARTING_RULE,), **policy):
        self.lives, self.now, self.settings = list(lives), START, Settings(policy=PolicySettings(list(rules), **policy))
        self.log, self.mails, self.cancels = ActionLog(connection, "test"), [], []
        self.is_mailer_down = self.is_database_down = False
        self.others_wait = self.has_addresses = True
        self.clock_offset, self.meanwhile = 0, lambda step, job_id: None
        self._questions = {}
        claim = self.log.claim

        def claim_after_a_wait(new, is_due):
            if new and new[0].kind == "cancel":
                self.meanwhile("lock", new[0].info.job_id)
            return claim(new, is_due)

        self.log.claim = claim_after_a_wait

    def enforce(self, apply=True):
        clocks = (lambda: self.now + self.clock_offset, lambda: self.now, self.sleep)
        return enforce(Site(self.settings, "test", self, self.runs, self.log, self, self, *clocks), apply)

    def run_until(self, seconds, step=300):
        while self.now < START + seconds:
            self.now += step - self.now % step
            self.enforce()
        return self

    def sleep(self, seconds):
        self.now += max(1, seconds)

    def ask(self, job_id, nodes, nonce):
        """A courier hears the first question at its next contact, and any later one at once."""
        is_first = job_id not in self._questions
        self._questions[job_id] = {node: self.now + is_first * ((job_id + 17 * int(node[1:])) % 55) for node in nodes}

    def answers(self, job_id, nonce, known):
        life = max((life for life in self.lives if life.job_id == job_id and life.start <= self.now), key=_start)
        heard = (node for node, time in self._questions[job_id].items() if time <= self.now and node not in known)
        new = {node: answer for node in heard if (answer := life.answer(int(node[1:]), nonce, self.now))}
        if new:
            self.meanwhile("answer", job_id)
        return known | new

    def withdraw(self, job_id):
        del self._questions[job_id]

    def jobs(self, ids=()):
        if not ids:
            jobs = [life.live(self.now) for life in self.lives if life.runs_at(self.now)]
            return [job for job in jobs if job.info.state == "RUNNING"]
        newest = {life.job_id: life for life in self.lives if life.start <= self.now}
        jobs = [job for life in newest.values() if {(job := life.live(self.now)).slurm_id, str(life.job_id)} & set(ids)]
        for job in jobs:
            self.meanwhile("squeue", job.info.job_id)
        return jobs

    def mail_users(self, slurm_id):
        return []

    def last_resume(self, job, now):
        lives = (life for life in self.lives if life.job_id == job.info.job_id and life.runs_at(now))
        return max((end for life in lives for _, end in life.suspended if end <= now), default=0)

    def demand(self):
        return []

    def is_wanted(self, job, demand):
        return self.others_wait

    def cancel(self, job, seconds):
        began = self.now
        self.meanwhile("scancel", job.info.job_id)
        if self.now - began > seconds:
            raise UnreachableError("scancel was stopped before it got through")
        if life := self.life_of(job.info.job_id):
            life.cancelled_at = self.now
            self.cancels.append(life)

    def runs(self, query):
        if self.is_database_down:
            raise UnreachableError("the database is down")
        ids, run_ids = {ref.job_id for ref in query.where.refs}, {ref.run_id for ref in query.where.refs} - {None}
        wanted = {int(run_id[1:].partition(".")[0]) for run_id in run_ids} or ids
        runs = (life.recorded(self.now) for life in self.lives if not wanted or life.job_id in wanted)
        return [run for run in runs if run and (not run_ids or run.run_id in run_ids)]

    def can_reach(self, user, mail_users=()):
        return self.has_addresses

    def send(self, user, letter, mail_users=()):
        if self.is_mailer_down:
            raise MailError("the mailer is down")
        self.mails.append((self.now, user, letter.subject, " ".join(" ".join(letter.lines).split())))

    def life_of(self, job_id):
        return next((life for life in self.lives if life.job_id == job_id and life.runs_at(self.now)), None)


def _start(life):
    return life.start
