"""Prints or writes job results in the form that the options ask for."""

import sys
from typing import NamedTuple, TextIO

from slurm_gpustats.cli import output
from slurm_gpustats.cli.context import Context
from slurm_gpustats.errors import InputError
from slurm_gpustats.job_views.results import results_csv, results_json, results_lines, results_page
from slurm_gpustats.query.adviser import Adviser
from slurm_gpustats.query.job_results import JobResults, not_found, results_for
from slurm_gpustats.render.terminal import detect_terminal
from slurm_gpustats.settings.site import Settings
from slurm_gpustats.slurm.ids import parse_job_refs, parse_step_refs


class OutputOptions(NamedTuple):
    json: bool = False
    csv: bool = False
    verbose: bool = False
    plot: bool = False
    html: str | None = None
    timeline: bool = False

    def checked(self) -> "OutputOptions":
        """Returns these options, or raises an error if they conflict."""
        if self.json + self.csv + self.plot > 1:
            raise InputError("--json, --csv and --plot each fill the output; choose one")
        if self.timeline and (self.plot or self.html):
            raise InputError("--plot and --html draw the timeline, and --timeline gives its numbers; choose one")
        return self


def show_named(
    context: Context, ids: list[str], clusters: list[str], wanted: OutputOptions, duplicates: bool = False
) -> None:
    """Shows the jobs or steps with these ids, and then raises an error for any job that was not found."""
    results = results_for(context.finder, parse_job_refs(ids), clusters, duplicates)
    if not wanted.timeline and any(ref.step for ref in parse_step_refs(ids)):
        results = _with_steps(results, ids, for_programs=wanted.json or wanted.csv)
    if wanted.timeline:
        _show_timeline(results, wanted, ids)
    elif results.jobs or wanted.json:
        show_results(advised(context, results, wanted), context.settings, wanted)
    if results.missing:
        raise not_found(results.missing)


def advised(context: Context, results: JobResults, wanted: OutputOptions) -> JobResults:
    """Adds the requests for next time, unless the output has no place for them."""
    return results if wanted.csv or wanted.timeline else Adviser(context.finder).with_advice(results)


def _with_steps(results: JobResults, ids: list[str], for_programs: bool) -> JobResults:
    """A report itself says that a step is missing. JSON and CSV cannot, so they come with a warning."""
    from slurm_gpustats.query.step_results import asking_for_steps, step_results

    results = asking_for_steps(results, parse_step_refs(ids))
    asked = (step_results(job) for job in results.jobs if job.step and for_programs)
    for first, *_ in (steps for steps in asked if not any(each.step for each in steps)):
        output.warn(f"no step {first.id} is known")
    return results


def show_results(results: JobResults, settings: Settings, wanted: OutputOptions, stream: TextIO | None = None) -> None:
    stream = stream or sys.stdout
    if wanted.timeline:
        _show_timeline(results, wanted, [])
        return
    if wanted.html:
        output.write_file(wanted.html, results_page(results, settings))
    if wanted.json or wanted.csv:
        output.emit(data_text(results, wanted, stream), stream)
    elif wanted.html != "-":
        output.show(results_lines(results, settings, detect_terminal(stream), wanted.verbose, wanted.plot), stream)


def _show_timeline(results: JobResults, wanted: OutputOptions, ids: list[str]) -> None:
    from slurm_gpustats.job_views.timeline.table import timeline_for_screen, timeline_report
    from slurm_gpustats.render.report import report_lines
    from slurm_gpustats.render.table import Layout, as_csv

    report = timeline_report(results, output.warn, ids)
    if wanted.json:
        output.emit(output.json_text({"rows": report.rows}))
    elif wanted.csv:
        keys = [column.key for column in report.columns]
        output.emit(as_csv(keys, [[row[key] for row in report.rows] for key in keys]))
    elif report.rows:
        output.show(report_lines(timeline_for_screen(report), detect_terminal(sys.stdout), Layout()))


def data_text(results: JobResults, wanted: OutputOptions, stream: TextIO | None = None) -> str:
    """Returns the results as CSV if that is wanted, and otherwise as JSON."""
    return results_csv(results, wanted.verbose) if wanted.csv else output.json_text(results_json(results), stream)
