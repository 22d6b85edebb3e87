"""The words of the mail about idle jobs and about trouble. Subjects hold nothing that a user has written."""

from typing import NamedTuple

from slurm_gpustats.accounting.credit import credit
from slurm_gpustats.job_views.actions import job_id, moment, what_was_seen
from slurm_gpustats.job_views.text.gpu_rows import sparkline
from slurm_gpustats.model.actions import Action, ActionKind, Outcome
from slurm_gpustats.model.runs import RecordedRun
from slurm_gpustats.policy.brake import Brake
from slurm_gpustats.policy.mailer import Letter
from slurm_gpustats.render.terminal import MAIL, cut, printable
from slurm_gpustats.settings.policy import PolicySettings, Rule
from slurm_gpustats.slurm import hostlist
from slurm_gpustats.units import duration, plural, some

_MOST_CURVES = 8
_CURVE_POINTS = 56
_MOST_NAMED = 200
_USUAL_SNOOZE_SECONDS = 4 * 3600
_HEADLINES = {"idle": "is not using its GPUs", "unused_gpus": "has unused GPUs", "hang": "may have hung"}
_WHAT_TO_DO = {
    "idle": "If you no longer need it, end it with `scancel {}`, so that others can have its GPUs.",
    "unused_gpus": "Check that it starts a process for each GPU. When it has ended, `sgpu advise {}` gives a request.",
    "hang": "Check whether its output still moves. If not, end it with `scancel {}`.",
}


class Subject(NamedTuple):
    """The job or the array that a mail is about."""

    id: str
    title: str


def warning(actions: list[Action], run: RecordedRun | None, rule: Rule, policy: PolicySettings) -> Letter:
    """One mail for a job, or for the tasks of an array. `run` is the first of them, with its timelines."""
    first, subject = actions[0], _subject(actions[0])
    lines = _seen(actions) + (_curves(run) if run else [])
    if due := first.evidence.until:
        lines += _when_cancelled(actions, rule)
        if cut_to := next(filter(None, (action.evidence.cut_to for action in actions)), None):
            lines += _paragraph(_cut_snooze(cut_to, policy))
        if seconds := min(_USUAL_SNOOZE_SECONDS, policy.max_snooze_seconds):
            length = f"{seconds / 3600:g}h" if seconds % 3600 == 0 else f"{seconds:g}s"
            lines += ["To keep it, run:", "", f"    sgpu snooze {subject.id} --for {length}", ""]
    else:
        lines += _paragraph("This is only a warning: the job will not be cancelled for it.")
    for token in dict.fromkeys(filter(None, (action.evidence.token for action in actions))):
        lines += _paragraph(
            f"Its comment has {token!r}, which cannot be read as a snooze and so keeps nothing. "
            "Write it like sgpu:keep=4h."
        )
    lines += _paragraph(_WHAT_TO_DO[rule.when].format(job_id(first)))
    outcome = " and will be cancelled" if due else ""
    return Letter(f"{subject.title} {_HEADLINES[rule.when]}{outcome}", lines + _closing(rule, policy))


def notice(actions: list[Action], rule: Rule | None, policy: PolicySettings) -> Letter:
    """The mail after these cancels, of one job or of one array's tasks."""
    first, subject = actions[0], _subject(actions[0])
    lines = _seen(actions)
    lines += _paragraph(
        f"You had been warned, so the site's rule {first.rule!r} cancelled "
        f"{'it' if len(actions) == 1 else 'them'} at {moment(first.time)}. `sgpu {subject.id}` has the whole report."
    )
    if first.info.array_job_id:
        lines += _paragraph("Tasks of this array that are cancelled in the next day get no mail of their own.")
    if policy.max_snooze_seconds:
        lines += _paragraph("If a job has to rest that long, submit it with --comment=sgpu:keep=4h.")
    headline = "had idle tasks cancelled" if first.info.array_job_id else "was cancelled, as its GPUs were idle"
    return Letter(f"{subject.title} {headline}", lines + _closing(rule, policy))


def brake(cluster: str, found: Brake) -> Letter:
    lines = _paragraph(
        f"The brake has been on since {moment(found.since)}: {found.why}. "
        "That looks like a fault that they share, such as a file system or a network that hangs."
    )
    if ids := sorted(found.held, key=hostlist.natural_order):
        more = " and more" if len(ids) > _MOST_NAMED else ""
        lines += _paragraph(
            f"The jobs are {', '.join(ids[:_MOST_NAMED])}{more}. None of them is cancelled until enough have worked "
            "again or ended, so end any that you know to be dead. `sgpu report idle --running` has their figures."
        )
    lines += _paragraph(
        "No job at all is warned or cancelled until a new one has worked for a minute, or a stopped one comes back."
        if found.holds_all
        else "The rules apply to all other jobs as usual."
    )
    lines += _paragraph("You are reminded while this lasts. The limits are policy.brake_jobs and policy.brake_percent.")
    return Letter(f"sgpu: the brake is on for idle jobs on {cluster}", lines)


def alert(actions: list[Action], policy: PolicySettings) -> Letter:
    """One mail about one kind of trouble, of a job or of an array's tasks."""
    first, subject, trouble = actions[0], _subject(actions[0]), actions[0].evidence.trouble
    assert trouble
    ended = f" It has ended as {first.info.state}." if first.info.is_final else ""
    whole = "this array" if first.info.array_job_id else "this job"
    lines = _seen(actions, f"{trouble.message}{ended}") + _paragraph(trouble.fix)
    lines += ["For its whole report, run:", "", f"    sgpu {job_id(first)}", ""]
    lines += _paragraph(
        f"You asked for this mail with sgpu:notify in the job's comment. You get no other about this kind of trouble "
        f"in {whole}, and nothing is done to it because of this mail."
    )
    return Letter(f"{subject.title}: {trouble.title}", lines + site_words(policy.text))


def one_line(action: Action) -> str:
    """A warning, a cancel, an alert or the brake, as a message for a site's chat."""
    info, until = action.info, action.evidence.until
    job, seen = f"job {job_id(action)} of {info.user} on {info.cluster}", what_was_seen(action)
    if action.kind == ActionKind.BRAKE:
        return f"The brake is on for idle jobs on {info.cluster}: {seen}."
    if action.kind == ActionKind.CANCEL:
        return f"Cancelled {job}: {seen}."
    text = f"Trouble in {job}: {seen}" if action.kind == ActionKind.ALERT else f"Warning for {job}: {seen}."
    if action.outcome != Outcome.DONE:
        return f"{text} The mail to its owner has not been delivered."
    return f"{text} If it stays idle, it is cancelled from {moment(until)}." if until else text


def site_words(*texts: str) -> list[str]:
    return [printable(line) for text in texts if text for line in (*text.strip().splitlines(), "")]


def _subject(action: Action) -> Subject:
    array = action.info.array_job_id
    its_id = str(array or job_id(action))
    return Subject(its_id, f"{'Array' if array else 'Job'} {its_id} on {action.info.cluster}")


def _seen(actions: list[Action], sentence: str = "") -> list[str]:
    first, name = actions[0], cut(printable(actions[0].info.name), 60)
    sentence = sentence or f"{what_was_seen(first)}."
    lines = _paragraph(f"Your job {job_id(first)} ({name}) on {first.info.cluster}: {sentence}")
    if others := [job_id(action) for action in actions[1:]]:
        lines += _paragraph(f"This mail is also about {plural(len(others), 'other task')}: {some(others)}.")
    return lines


def _when_cancelled(actions: list[Action], rule: Rule) -> list[str]:
    """Names every task, with its own time."""
    others = ", once other jobs wait for its GPUs" if rule.only_while_others_wait else ""
    by_time: dict[str, list[str]] = {}
    for action in sorted(actions, key=lambda each: each.evidence.until or 0.0):
        by_time.setdefault(moment(action.evidence.until or 0.0), []).append(job_id(action))
    lines = []
    for time, ids in by_time.items():
        who = "the job"
        if actions[0].info.array_job_id:
            who = f"{'each of the tasks' if len(ids) > 1 else 'task'} {hostlist.compress(ids).replace(',', ', ')}"
        lines += _paragraph(f"From {time}, {who}, if it stays idle, will be CANCELLED{others}.")
    return [*lines, *_paragraph("Any work starts the count again.")]


def _cut_snooze(cut_to: float, policy: PolicySettings) -> str:
    if not policy.max_snooze_seconds:
        return "Its comment asks to keep it, but this site allows no snooze."
    most = duration(policy.max_snooze_seconds)
    return f"Its comment asks for more than the {most} that this site allows, so it counts only until {moment(cut_to)}."


def _curves(recorded: RecordedRun) -> list[str]:
    run = credit(recorded)
    curves = (
        {cut(printable(gpu.label), 16): [gpu] for gpu in run.gpus}
        if len(run.gpus) <= _MOST_CURVES
        else {"all": run.gpus}
    )
    width = max(map(len, curves))
    rows = [f"  {label:{width}}  {sparkline(run, gpus, _CURVE_POINTS, MAIL)}" for label, gpus in curves.items()]
    return [f"Utilisation over its {duration(run.elapsed)} so far, where _ is idle and # is busy:", "", *rows, ""]


def _closing(rule: Rule | None, policy: PolicySettings) -> list[str]:
    return site_words(rule.text if rule else "", policy.text)


def _paragraph(text: str) -> list[str]:
    return [*MAIL.wrap(printable(text)), ""]
