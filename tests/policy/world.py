"""A simulated cluster on a virtual clock, whose truth is known. The policy and its record in SQL are the real ones."""

import math
from dataclasses import dataclass, field

from slurm_gpustats.errors import UnreachableError
from slurm_gpustats.model.enums import ReadingSource, RunSource
from slurm_gpustats.model.figures import Figures, Gauge
from slurm_gpustats.model.job_info import JobInfo
from slurm_gpustats.model.metrics import DECODER, UTIL
from slurm_gpustats.model.node_record import Gpu, NodeRun
from slurm_gpustats.model.policy_settings import STARTING_RULE, PolicySettings
from slurm_gpustats.model.runs import RecordedRun
from slurm_gpustats.model.settings import Settings
from slurm_gpustats.policy.enforce import Site, enforce
from slurm_gpustats.policy.mailer import MailError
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

    def zeros(self, origin, until):
        """What the real tracker makes of its readings from `origin` on."""
        if not hasattr(self, "_tracker"):
            self._tracker, self._read_until = ZeroTracker(), origin
        edges = {edge for span in (*self.work, *self.decoding, *self.unread) for edge in span}
        for end in sorted(edge for edge in edges | {until} if self._read_until < edge <= until):
            start, self._read_until = self._read_until, end
            if not overlaps(self.unread, start, end):
                for key, spans in ((UTIL, self.work), (DECODER, self.decoding)):
                    self._tracker.add(key, start - origin, end - origin, 1.0 * overlaps(spans, start, end))
        return self._tracker.result()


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
                times = origin + node.clock_offset, until + node.clock_offset
                told = {"restart_count": self._info().restart_count, "usual_clock_offset": node.known_clock_offset}
                node_runs.append(NodeRun(f"n{index}", *times, **told))
                gpus += [
                    Gpu(f"n{index}", "0", figures=_FIGURES, zeros=card.zeros(origin, until)) for card in node.cards
                ]
        run_id = f"r{self.job_id}.{int(self.start) % 10**8}"
        return RecordedRun(run_id, RunSource.HOOK, self._info(), node_runs=node_runs, gpus=gpus) if gpus else None

    def _info(self):
        return JobInfo("test", self.job_id, restart_count=0, uid=1000, user="u", partition="gpu")._replace(**self.info)


def overlaps(spans, start, end):
    return any(its_start < end and start < its_end for its_start, its_end in spans)


class World:
    """It stands in for Slurm's controller, the stored runs and the mailer."""

    def __init__(self, connection, *lives, rules=(STARTING_RULE,), **policy):
        self.lives, self.now, self.settings = list(lives), START, Settings(policy=PolicySettings(list(rules), **policy))
        self.log, self.mails, self.cancels = ActionLog(connection, "test"), [], []
        self.is_mailer_down = self.is_database_down = False
        self.others_wait = True

    def enforce(self, apply=True):
        return enforce(Site(self.settings, "test", self, self.runs, self.log, self, lambda: self.now), apply)

    def run_until(self, seconds, step=300):
        while self.now < START + seconds:
            self.now += step
            self.enforce()
        return self

    def jobs(self, ids=()):
        if not ids:
            jobs = [life.live(self.now) for life in self.lives if life.runs_at(self.now)]
            return [job for job in jobs if job.info.state == "RUNNING"]
        newest = {life.job_id: life for life in self.lives if life.start <= self.now}
        return [job for life in newest.values() if {(job := life.live(self.now)).slurm_id, str(life.job_id)} & set(ids)]

    def last_resume(self, job, now):
        lives = (life for life in self.lives if life.job_id == job.info.job_id and life.runs_at(now))
        return max((end for life in lives for _, end in life.suspended if end <= now), default=0)

    def demand(self):
        return []

    def is_wanted(self, job, demand):
        return self.others_wait

    def cancel(self, job):
        life = self._life(job)
        life.cancelled_at = self.now
        self.cancels.append(life)

    def runs(self, query):
        if self.is_database_down:
            raise UnreachableError("the database is down")
        ids, run_ids = {ref.job_id for ref in query.where.refs}, {ref.run_id for ref in query.where.refs} - {None}
        wanted = {int(run_id[1:].partition(".")[0]) for run_id in run_ids} or ids
        runs = (life.recorded(self.now) for life in self.lives if not wanted or life.job_id in wanted)
        return [run for run in runs if run and (not run_ids or run.run_id in run_ids)]

    def send(self, user, letter):
        if self.is_mailer_down:
            raise MailError("the mailer is down")
        self.mails.append((self.now, user, letter.subject, " ".join(" ".join(letter.lines).split())))

    def _life(self, job):
        [life] = [life for life in self.lives if life.job_id == job.info.job_id and life.runs_at(self.now)]
        return life
