"""Shows jobs in the shape that was asked for. `sgpu JOBID`, run, import, watch and the mail all come through here."""

import sys
from typing import NamedTuple, TextIO

from slurm_gpustats.cli import output
from slurm_gpustats.cli.context import Context
from slurm_gpustats.core.errors import InputError, JobNotFoundError
from slurm_gpustats.core.query import JobRef
from slurm_gpustats.core.settings import Settings
from slurm_gpustats.slurm.ids import parse_job_refs
from slurm_gpustats.tasks.answer import Answer, Chapter, answer_for
from slurm_gpustats.views.job_report import all_well, finding_lines, job_lines
from slurm_gpustats.views.terminal import Terminal, detect_terminal


class Shape(NamedTuple):
    json: bool = False
    csv: bool = False
    verbose: bool = False
    plot: bool = False
    html: str | None = None

    def checked(self) -> "Shape":
        if self.json + self.csv + self.plot > 1:
            raise InputError("--json, --csv and --plot each fill the output; choose one")
        return self


def show_named(context: Context, ids: list[str], clusters: list[str], shape: Shape, duplicates: bool = False) -> None:
    refs = parse_job_refs(ids)
    answer = answer_for(context.finder, refs, clusters, duplicates)
    if answer.chapters or shape.json:
        show_answer(answer, context.settings, shape)
    if answer.missing:
        raise not_found(answer.missing)


def not_found(refs: list[JobRef]) -> JobNotFoundError:
    return JobNotFoundError(
        f"job {', '.join(map(str, refs))} was not found; `sgpu -S now-7days` lists your recent jobs"
    )


def show_answer(answer: Answer, settings: Settings, shape: Shape, stream: TextIO | None = None) -> None:
    stream = stream or sys.stdout
    if shape.html:
        output.write_file(shape.html, _page(answer, settings))
    if shape.json or shape.csv:
        output.emit(data_text(answer, shape, stream), stream)
    elif shape.html != "-":
        output.show(answer_lines(answer, settings, shape, detect_terminal(stream)), stream)


def data_text(answer: Answer, shape: Shape, stream: TextIO | None = None) -> str:
    from slurm_gpustats.views.job_json import gpu_json, job_json, story_json

    if not shape.csv:
        stories = [story_json(chapter.story) for chapter in answer.chapters if chapter.story]
        return output.json_text({"jobs": [job_json(*run) for run in answer.runs], "groups": stories}, stream)
    from slurm_gpustats.views.fields import all_fields
    from slurm_gpustats.views.job_list import list_csv
    from slurm_gpustats.views.report_table import Report, report_csv

    jobs = [run.job for run in answer.runs]
    if not shape.verbose:
        return list_csv(jobs, all_fields())
    return report_csv(Report("", [], [{"id": job.id, **gpu_json(gpu)} for job in jobs for gpu in job.gpus]))


def answer_lines(answer: Answer, settings: Settings, shape: Shape, terminal: Terminal) -> list[str]:
    blocks = [block for chapter in answer.chapters for block in _blocks(chapter, settings, shape, terminal)]
    return [line for block in blocks for line in ("", *block)][1:]


def _blocks(chapter: Chapter, settings: Settings, shape: Shape, terminal: Terminal) -> list[list[str]]:
    story, blocks = chapter.story, []
    for job, findings in [] if story and story.kind == "array" else chapter.runs:
        lines = job_lines(job, terminal, shape.verbose)
        if shape.verbose:
            from slurm_gpustats.views.job_details import detail_lines

            lines += detail_lines(job, terminal)
        if shape.plot:
            from slurm_gpustats.views.plot import plot_lines

            lines += plot_lines(job, terminal)
        if job.stays and not story:
            lines += finding_lines(findings, all_well(job, settings.findings), terminal, shape.verbose)
        blocks.append(lines)
    if story:
        from slurm_gpustats.views.story_report import story_lines

        good = "Nothing to change in this array." if story.usage.busy else None
        blocks.append(
            story_lines(story, terminal, shape.verbose) + finding_lines(story.findings, good, terminal, shape.verbose)
        )
    return blocks


def _page(answer: Answer, settings: Settings) -> str:
    from slurm_gpustats.views.html.job_page import job_parts, story_parts
    from slurm_gpustats.views.html.page import page

    parts = []
    for runs, story in answer.chapters:
        for job, findings in [] if story and story.kind == "array" else runs:
            parts += job_parts(job, findings, settings)
        parts += story_parts(story) if story else []
    return page("sgpu " + " ".join(run.job.id for run in answer.runs[:3]), parts)
