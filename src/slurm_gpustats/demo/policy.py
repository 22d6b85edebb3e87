"""The real policy at work on a simulated job: it is warned, stays idle, and is cancelled. Another has an alert."""

from collections.abc import Callable, Sequence

from slurm_gpustats.model.actions import Action, ActionKind, Evidence, Outcome
from slurm_gpustats.model.job_info import JobInfo
from slurm_gpustats.model.node_record import NodeRecord
from slurm_gpustats.model.questions import Answer
from slurm_gpustats.node.sampler.witness import answer_from
from slurm_gpustats.policy.alerts import send_alerts
from slurm_gpustats.policy.enforce import enforce
from slurm_gpustats.policy.mailer import Letter, Mailer
from slurm_gpustats.policy.site import Site
from slurm_gpustats.settings.site import Settings
from slurm_gpustats.slurm.control import Controller, LiveJob
from slurm_gpustats.store.actions import ActionLog
from slurm_gpustats.store.locations import open_for_writing
from slurm_gpustats.store.questions import QuestionBoard
from slurm_gpustats.store.reader import Reader
from slurm_gpustats.store.writer import Writer

PASS_SECONDS = (3900.0, 7700.0)
"""How far into the job the two passes come."""


class _SimulatedController(Controller):
    def __init__(self, info: JobInfo) -> None:
        self.info = info

    def jobs(self, ids: Sequence[str] = ()) -> list[LiveJob]:
        limit_end = (self.info.slurm_start or 0) + (self.info.time_limit_seconds or 0)
        return [LiveJob(self.info, str(self.info.job_id), limit_end=limit_end)]

    def last_resume(self, job: LiveJob, now: float) -> float:
        return 0.0

    def mail_users(self, slurm_id: str) -> list[str]:
        return []

    def cancel(self, job: LiveJob, seconds: float) -> None:
        self.info = self.info._replace(state="CANCELLED")


class _SimulatedNode(QuestionBoard):
    def __init__(self, record: NodeRecord, seconds: float) -> None:
        self._record, self._seconds = record, seconds

    def ask(self, job_id: int, nodes: Sequence[str], nonce: str) -> None:
        pass

    def answers(self, job_id: int, nonce: str, known: dict[str, Answer]) -> dict[str, Answer]:
        return {self._record.node_run.node: answer_from(self._record, nonce, self._seconds)}

    def withdraw(self, job_id: int) -> None:
        pass


class _Outbox(Mailer):
    def __init__(self) -> None:
        self.lines: list[str] = []

    def can_reach(self, user: str, mail_users: Sequence[str] = ()) -> bool:
        return True

    def send(self, user: str | None, letter: Letter, mail_users: Sequence[str] = ()) -> None:
        self.lines += [f"To: {user}", f"Subject: {letter.subject}", "", *letter.lines]


def alert_on(settings: Settings, record: NodeRecord) -> list[str]:
    """Returns the alerts that are mailed about a running job, whose record is stored already."""
    database, outbox, cluster = open_for_writing(settings), _Outbox(), settings.cluster or ""
    with database.connect() as connection:
        log, board = ActionLog(connection, cluster), QuestionBoard(connection, cluster)
        controller, clock = _SimulatedController(record.info), record.node_run.seen.__float__
        send_alerts(Site(settings, cluster, controller, Reader(database).runs, log, board, outbox, clock))
    return outbox.lines


def enforce_on(settings: Settings, record_at: Callable[[float, bool], NodeRecord]) -> list[str]:
    """Returns the mail that was sent. `record_at` gives the job's record after some seconds, running or ended."""
    database, outbox = open_for_writing(settings), _Outbox()
    with database.connect() as connection:
        writer, log = Writer(connection, settings), ActionLog(connection, settings.cluster or "")
        for seconds in PASS_SECONDS:
            record = record_at(seconds, True)
            writer.deliver(record)
            controller, clock = _SimulatedController(record.info), record.node_run.seen.__float__
            runs, node = Reader(database).runs, _SimulatedNode(record, seconds)
            enforce(Site(settings, settings.cluster or "", controller, runs, log, node, outbox, clock), apply=True)
        ended = record_at(PASS_SECONDS[-1] + 1, False)
        writer.deliver(ended)
        writer.apply_accounting([ended.info._replace(state="CANCELLED")])
    return outbox.lines


def add_setbacks(settings: Settings, info: JobInfo) -> None:
    """Stores a first warning of this job that could not be mailed, and a brake on the day before."""
    start, refused = info.slurm_start or 0, Evidence(has_own_mail=True, note="the mail server refused the connection")
    why = Evidence(note="5 of 6 running GPU jobs stopped working within 10 min of each other")
    failed = Action("demo.failed", start + 3600.0, ActionKind.WARN, Outcome.FAILED, "idle", None, info, refused)
    brake = Action(
        "demo.brake", start - 86400.0, ActionKind.BRAKE, Outcome.DONE, None, None, JobInfo(info.cluster), why
    )
    with open_for_writing(settings).connect() as connection:
        ActionLog(connection, settings.cluster or "").update([brake, failed])
