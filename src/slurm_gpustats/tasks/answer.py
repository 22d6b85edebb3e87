"""What is shown for the ids that a user names: runs with their findings, and the stories that they are part of."""

from typing import NamedTuple

from slurm_gpustats.analysis.assemble import job_of
from slurm_gpustats.analysis.findings import findings_for
from slurm_gpustats.analysis.story import Story, earlier_attempts, newest_runs, tell_story
from slurm_gpustats.core.finding import Finding
from slurm_gpustats.core.query import JobRef
from slurm_gpustats.core.records import Job, NodeRecord
from slurm_gpustats.core.settings import Settings
from slurm_gpustats.tasks.query import JobFinder


class Judged(NamedTuple):
    job: Job
    findings: list[Finding]


class Chapter(NamedTuple):
    """For one id. An array is told by its story alone; a requeued job by its newest run and then its story."""

    runs: list[Judged]
    story: Story | None = None


class Answer(NamedTuple):
    chapters: list[Chapter]
    missing: list[JobRef] = []

    @property
    def runs(self) -> list[Judged]:
        return list({run.job.run_id + run.job.id: run for chapter in self.chapters for run in chapter.runs}.values())


def answer_for(finder: JobFinder, refs: list[JobRef], clusters: list[str], duplicates: bool = False) -> Answer:
    found = finder.named(refs, clusters)
    chapters = [_chapter(finder, ref, runs, duplicates) for ref, runs in found.items() if runs]
    return Answer(chapters, [ref for ref, runs in found.items() if not runs])


def answer_of(records: list[NodeRecord], settings: Settings) -> Answer:
    """For runs that have just been measured or read, and are in no database."""
    jobs = map(job_of, records)
    return Answer([Chapter([Judged(job, findings_for(job, settings.findings, list))]) for job in jobs])


def judged(finder: JobFinder, job: Job) -> Judged:
    return Judged(job, findings_for(job, finder.settings.findings, lambda: finder.cards))


def _chapter(finder: JobFinder, ref: JobRef, runs: list[Job], duplicates: bool) -> Chapter:
    newest = newest_runs(runs)
    latest = max(newest, key=lambda run: run.seen)
    is_array = ref.task is None and ref.run_id is None and latest.info.array_job_id == ref.job_id
    if is_array:  # leave out an older job that had the same id
        runs = [run for run in runs if (run.info.array_job_id, run.info.uid) == (ref.job_id, latest.info.uid)]
        newest = newest_runs(runs)
    shown = sorted(
        runs if duplicates else newest, key=lambda run: (run.info.array_task_id or 0, run.info.job_id or 0, run.seen)
    )
    is_requeued = len(newest) == 1 and any(run.gpus for run in earlier_attempts(newest[0], runs))
    story = None
    if is_requeued or (is_array and len(runs) > 1 and any(run.gpus for run in newest)):
        kind = "requeued" if is_requeued else "array"
        story = tell_story(str(ref), kind, runs, finder.settings.findings, lambda: finder.cards)
    return Chapter([judged(finder, run) for run in shown], story)
