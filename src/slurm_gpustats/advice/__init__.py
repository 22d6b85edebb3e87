"""Works out what a job should ask for next time, as an edit of the request that it made."""

from typing import NamedTuple

from slurm_gpustats.advice import gpus, host
from slurm_gpustats.advice.draft import Basis, Draft
from slurm_gpustats.advice.limits import shows_its_needs
from slurm_gpustats.advice.terms import Amounts, edited, gives_whole_nodes, request_of
from slurm_gpustats.findings import is_exempt
from slurm_gpustats.model.finding import Finding
from slurm_gpustats.model.request import Change, Options, directive, option_words
from slurm_gpustats.slurm.options import in_order

_NOT_KNOWN = "How the job asked for its resources is not known, so there is no line to paste."


class Savings(NamedTuple):
    """What one run would hold less than before. An amount that is raised saves nothing."""

    gpu_hours: float
    core_hours: float
    memory_gib_hours: float
    time_limit_seconds: float


class Advice(NamedTuple):
    run_id: str
    """The run whose request was edited."""
    runs: int
    """How many runs it rests on."""
    options: Options
    """The whole request, with the changes made. It is empty if we do not know how the job asked."""
    changes: list[Change]
    by_hand: list[str]
    """What else to ask for, where no edit is sure to run the same program."""
    cautions: list[str]
    """What the user must know before taking it."""
    reasons: list[str]
    savings: Savings
    mends: frozenset[str]
    """The codes of the findings that the changes would mend."""

    @property
    def is_change(self) -> bool:
        return bool(self.changes or self.by_hand)

    @property
    def is_typed(self) -> bool:
        """Whether a change belongs on the command line, which overrides the script."""
        return any(change.on_command_line for change in self.changes)

    @property
    def changed_options(self) -> list[str]:
        return option_words({change.name: change.after for change in self.changes})


def advise(basis: Basis) -> Advice:
    """Returns the request for the next run. Where the figures are no guide, it is the same as this run's."""
    before, terms = request_of(basis.run, basis.hardware)
    why_not = why_unchanged(basis)
    draft = Draft(before, terms).noting(why_not) if why_not else _adjusted(Draft(before, terms), basis)
    after = draft.amounts
    new = in_order(edited(terms, before, after)) if terms.options and after != before else {}
    typed = new if terms.on_command_line is None else terms.on_command_line
    changes = [Change(name, terms.options.get(name), new[name], name in typed) for name in new]
    reasons = [*draft.reasons, *([] if why_not else _left_alone(basis)), *([] if terms.options else [_NOT_KNOWN])]
    savings = _savings(before, after, (basis.run.elapsed or 0.0) / 3600)
    return Advice(
        basis.run.run_id,
        len(basis.remembered),
        in_order(terms.options | new),
        changes,
        draft.by_hand,
        draft.cautions,
        reasons,
        savings,
        _mended(draft, before, savings) if changes else frozenset(),
    )


def why_unchanged(basis: Basis) -> str | None:
    """Says why this run cannot tell what to change, or returns None if it can."""
    run = basis.run
    causes = {
        "it is still running": not run.info.is_final,
        "it was interactive": run.info.is_interactive,
        "its partition or QOS is not judged": is_exempt(run, basis.settings),
        "it may have hung": basis.has("possible_hang") and not basis.tasks,
        "it never used a GPU": basis.has("never_used") and not basis.has("out_of_memory"),
        f"its step {run.info.failed_step} failed": run.info.failed_step and not basis.has("out_of_memory"),
        "it failed": run.info.state == "FAILED" and not basis.has("out_of_memory"),
    }
    return next((f"The request is as it was, since {cause}." for cause, holds in causes.items() if holds), None)


def with_sbatch_lines(findings: list[Finding], advice: Advice | None) -> list[Finding]:
    """Gives the changes to each finding that they mend. They go together, since one may make up for another."""
    if advice is None:
        return findings
    line, how = directive(advice.changed_options), "Use these in place of the job's options of the same names."
    return [
        each._replace(sbatch=line, fix=f"{each.fix} {how}") if each.code in advice.mends else each for each in findings
    ]


def _adjusted(before: Draft, basis: Basis) -> Draft:
    if gives_whole_nodes(before.terms, before.amounts, basis.hardware):
        draft = before.noting("It gets whole nodes, so asking for fewer GPUs, cores or memory would free nothing.")
        if basis.has("unused_gpus") and "exclusive" in before.terms.options:
            draft = draft._replace(by_hand=["only the GPUs that it uses, without --exclusive"])
        return host.with_time(host.with_memory(draft, basis) if basis.has("out_of_memory") else draft, basis)
    draft = gpus.with_fewer_gpus(before, basis)
    smaller = (_with_host(each, basis) for each in gpus.smaller_gpus(draft, basis))
    return next((each for each in smaller if host.fits(each, basis)), None) or _with_host(draft, basis)


def _with_host(draft: Draft, basis: Basis) -> Draft:
    return host.with_time(host.with_cores(host.with_memory(draft, basis), basis, draft.amounts.memory_bytes), basis)


def _left_alone(basis: Basis) -> list[str]:
    if basis.has_unseen_tasks:
        whole = "Ask again when all have run" if basis.tasks else f"See `sgpu advise {basis.run.info.array_job_id}`"
        return [f"Nothing is lowered, as other tasks may need more. {whole}."]
    if basis.may_need_more:
        return [f"Nothing is lowered, as {'a task failed or hung' if basis.tasks else 'the job failed'}."]
    for run in basis.in_hand:
        if not shows_its_needs(run, basis.settings):
            how = "was too short to tell" if run.info.ran_whole else "did not do all its work in one run"
            return [f"Cores, memory and time are not lowered, as {'a task' if basis.tasks else 'the job'} {how}."]
    return []


def _mended(draft: Draft, before: Amounts, savings: Savings) -> frozenset[str]:
    after = draft.amounts
    mends = {
        "unused_gpus": after.gpus < before.gpus,
        "oversized_gpu": draft.slowdown > 1,
        "cpu_bound": (after.cores or 0) > (before.cores or 0),
        "oversized_request": any(savings[1:]),
        "out_of_memory": (after.memory_bytes or 0) > (before.memory_bytes or 0),
        "timed_out": (after.seconds or 0) > (before.seconds or 0),
    }
    return frozenset(code for code, is_mended in mends.items() if is_mended)


def _savings(before: Amounts, after: Amounts, hours: float) -> Savings:
    def less(earlier: float | None, later: float | None) -> float:
        return max(0.0, (earlier or 0) - (later or 0))

    node_hours = before.nodes * hours
    return Savings(
        less(before.gpus, after.gpus) * node_hours,
        less(before.cores, after.cores) * node_hours,
        less(before.memory_bytes, after.memory_bytes) / 2**30 * node_hours,
        less(before.seconds, after.seconds),
    )
