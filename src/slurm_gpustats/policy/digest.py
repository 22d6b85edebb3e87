"""The weekly mail to users who lost many GPU-hours, and to the coordinators of such accounts."""

import pwd
from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from typing import Any, NamedTuple

from slurm_gpustats.errors import SgpuError
from slurm_gpustats.findings.catalogue import cause_in_words
from slurm_gpustats.job_views.advice import changes_lines
from slurm_gpustats.model.actions import Action, ActionKind, Evidence, Outcome
from slurm_gpustats.model.filters import Filter, JobRef
from slurm_gpustats.model.job_info import JobInfo
from slurm_gpustats.model.privacy import SUMS
from slurm_gpustats.policy import history, letters
from slurm_gpustats.policy.mailer import Letter, Mailer, MailError
from slurm_gpustats.query.adviser import Adviser
from slurm_gpustats.query.finder import JobFinder
from slurm_gpustats.render.terminal import MAIL, cut, printable
from slurm_gpustats.reports.idle import worst_jobs
from slurm_gpustats.reports.losses import usage_sums
from slurm_gpustats.reports.scope import Scope
from slurm_gpustats.slurm.private_data import site_privacy
from slurm_gpustats.slurm.rights import viewer_for
from slurm_gpustats.store.actions import ActionLog
from slurm_gpustats.units import hours, percent

_DAYS, _JOBS = 7, 3
_APART_SECONDS = 6 * 86400.0  # a little under a week, so that a timer that runs late does not skip the next


class Digest(NamedTuple):
    action: Action
    letter: Letter


class Digester:
    def __init__(self, finder: JobFinder, log: ActionLog, cluster: str, now: float) -> None:
        self._finder, self._log, self._now = finder, log, now
        self._where = Filter(clusters=[cluster], end=now)
        self._week = date.fromisoformat(finder.calendar.day(now)).isocalendar()[:2]
        recent = log.since(now - _APART_SECONDS, ActionKind.DIGEST)
        self._sent = {(each.info.user, each.info.account) for each in recent if each.outcome != Outcome.FAILED}
        self._adviser = Adviser(finder)

    def due(self, coordinators: dict[str, list[str]]) -> Iterator[Digest]:
        for row in self._over_threshold("user", self._where):
            if (row["user"], None) not in self._sent:
                yield self._digest(row["user"], None, self._where._replace(users=[row["user"]]), row)
        for row in self._over_threshold("account", self._where) if coordinators else ():
            account = row["account"]
            for user in coordinators.get(account, ()):
                if (user, account) not in self._sent and (where := self._visible_part(user, account)):
                    for its_row in self._over_threshold("account", where) if where.users else [row]:
                        yield self._digest(user, account, where, its_row)

    def send(self, digest: Digest, mailer: Mailer) -> Action | None:
        """Returns None if another pass has taken it."""
        for action in self._log.claim([digest.action], history.is_untried):
            try:
                mailer.send(action.info.user, digest.letter)
                action = action._replace(outcome=Outcome.DONE)
            except MailError as error:
                action = action._replace(outcome=Outcome.FAILED, evidence=action.evidence._replace(note=str(error)))
            self._log.update([action])
            return action
        return None

    def _over_threshold(self, by: str, where: Filter) -> list[dict[str, Any]]:
        least = self._finder.settings.policy.digest_gpu_hours
        rows = usage_sums(Scope(self._finder, where, _DAYS), [by]).rows([by])
        return [row for row in rows if row[by] and row["lost_gpu_hours"] and row["lost_gpu_hours"] >= least]

    def _visible_part(self, user: str, account: str) -> Filter | None:
        """The account's jobs that this coordinator may see, or None if there are none."""
        settings, where = self._finder.settings, self._where._replace(accounts=[account])
        if not site_privacy(settings).hides(SUMS):
            return where
        with suppress(KeyError):
            viewer = viewer_for(pwd.getpwnam(user).pw_uid, settings.service.admins)
            if viewer is None:
                return where
            if account in viewer.accounts:
                return where._replace(users=[user, *(viewer.members or ())])
        return None

    def _digest(self, user: str, account: str | None, where: Filter, row: dict[str, Any]) -> Digest:
        week = Scope(self._finder, where, _DAYS)
        whose, lost = f"The account {account}" if account else "Your jobs", row["lost_gpu_hours"]
        before = "Nothing was measured in the week before."
        if row["previous_lost_percent"] is not None:
            earlier = hours(row["previous_lost_gpu_hours"]), percent(row["previous_lost_percent"])
            before = "The week before, it was {}, or {}.".format(*earlier)
        text = (
            f"From {week.first_day} to {week.last_day}, {whose[0].lower()}{whose[1:]} held {hours(row['gpu_hours'])} "
            f"GPU-hours, and lost {hours(lost)} of them: {percent(row['lost_percent'])} of those measured. {before}"
        )
        lines = [*MAIL.wrap(printable(text)), "", "These jobs lost the most:", ""]
        for job in worst_jobs(week, _JOBS):
            lines += self._job_lines(job, with_user=account is not None)
        lines += ["`sgpu JOBID` has each one's report, and says what to change.", ""]
        info = JobInfo(where.clusters[0], user=user, account=account)
        action = Action(
            history.key_for(ActionKind.DIGEST, info, user, account, self._week),
            *(self._now, ActionKind.DIGEST, Outcome.UNCONFIRMED),
            info=info,
            evidence=Evidence(gpu_hours=lost),
        )
        subject = f"{whose} lost {hours(lost)} GPU-hours on {info.cluster} this week"
        return Digest(action, Letter(subject, lines + letters.site_words(self._finder.settings.policy.text)))

    def _job_lines(self, job: dict[str, Any], with_user: bool) -> list[str]:
        owner = f" of {job['user']}" if with_user else ""
        head = f"{job['id']} ({cut(printable(job['name']), 40)}){owner}: {hours(job['lost_gpu_hours'])} GPU-hours"
        why = job["message"] or (job["cause"] and cause_in_words(job["cause"]))
        lines = MAIL.wrap(printable(f"{head}, {job['cause']}. {why}" if why else f"{head}."), "  ", "")
        with suppress(SgpuError):  # a job that has been pruned, or that Slurm never accounted for, has no advice
            _, advice = self._adviser.for_id(JobRef(run_id=job["run_id"] or "-"), self._where.clusters)
            lines += changes_lines(advice, MAIL) if advice.is_change else []
        return [*lines, ""]
