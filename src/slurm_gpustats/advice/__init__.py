"""Works out what a job should ask for next time, from its own figures and those of like runs."""

from typing import NamedTuple

from slurm_gpustats.advice import gpus, host
from slurm_gpustats.advice.draft import Basis, Draft, request_of
from slurm_gpustats.advice.limits import shows_its_needs
from slurm_gpustats.findings import is_exempt
from slurm_gpustats.model.finding import Finding
from slurm_gpustats.model.request import Request, directive

REPLACES = (
    "Use this in place of all the job's options for nodes, tasks, GPUs, cores, memory and time, --exclusive included."
)
_NO_SAFE_REQUEST = "No one type is known for its GPUs, and some cards here are too small for it. Add the type."


class Savings(NamedTuple):
    """What one run would hold less than before. An amount that is raised saves nothing."""

    gpu_hours: float
    core_hours: float
    memory_gib_hours: float
    time_limit_seconds: float


class Advice(NamedTuple):
    run_id: str
    """The run whose request was adjusted."""
    runs: int
    """How many runs it rests on."""
    before: Request
    request: Request
    reasons: list[str]
    savings: Savings
    is_change: bool
    """Whether it differs from what the run had, and is safe to paste."""


def advise(basis: Basis) -> Advice:
    """A whole request for the next run. Where the figures are no guide, it is the same as this run's."""
    start = Draft(request_of(basis.run))
    before = host.within_its_nodes(gpus.with_same_type(start, basis), basis)
    why_not = why_unchanged(basis)
    draft = before.noting(why_not) if why_not else _adjusted(before, basis)
    is_change = draft.request != before.request
    safe = gpus.without_small_cards(draft, basis)
    draft = safe or draft.noting(_NO_SAFE_REQUEST)
    reasons = [*draft.reasons, *([] if why_not else _left_alone(basis)), *gpus.launch_notes(draft.request, basis)]
    if basis.run.info.het_job_id is not None:
        reasons.append(f"This is for component {basis.run.info.het_offset} alone. Keep the lines of the others.")
    savings = _savings(before.request, draft.request, (basis.run.elapsed or 0.0) / 3600)
    return Advice(
        basis.run.run_id, len(basis.like), before.request, draft.request, reasons, savings, is_change and bool(safe)
    )


def why_unchanged(basis: Basis) -> str | None:
    """Says why this run cannot tell what to change, or returns None if it can."""
    run = basis.run
    causes = {
        "it is still running": not run.info.is_final,
        "it was interactive": run.info.is_interactive,
        "its partition or QOS is not judged": is_exempt(run, basis.settings),
        "it may have hung": basis.has("possible_hang") and not basis.is_array and run.info.state != "COMPLETED",
        "it never used a GPU": basis.has("never_used") and not basis.has("out_of_memory"),
        f"its step {run.info.failed_step} failed": run.info.failed_step and not basis.has("out_of_memory"),
        "it failed": run.info.state == "FAILED" and not basis.has("out_of_memory"),
    }
    return next((f"The request is as it was, since {cause}." for cause, holds in causes.items() if holds), None)


def with_sbatch_lines(findings: list[Finding], advice: Advice | None) -> list[Finding]:
    """Gives the request to each finding that it mends. A single option could clash with the job's other lines."""
    if advice is None:
        return findings
    before, after = advice.before, advice.request
    mended = {
        "unused_gpus": after.gpus < before.gpus,
        "oversized_gpu": after.gpu_type != before.gpu_type and after.gpus <= before.gpus,
        "cpu_bound": (after.cores_per_node or 0) > (before.cores_per_node or 0),
        "oversized_request": any(advice.savings[1:]),
        "out_of_memory": (after.memory_bytes or 0) > (before.memory_bytes or 0),
        "timed_out": (after.seconds or 0) > (before.seconds or 0),
    }
    line = directive(after.options())
    return [
        each._replace(sbatch=line, fix=f"{each.fix} {REPLACES}") if mended.get(each.code) else each for each in findings
    ]


def _adjusted(before: Draft, basis: Basis) -> Draft:
    if basis.hardware.partition(before.request.partition).gives_whole_nodes:
        return host.with_time(before.noting("Its partition gives whole nodes, so only the time can change."), basis)
    draft = gpus.with_same_type(gpus.with_fewer_gpus(before, basis), basis)
    smaller = (_with_host(each, basis) for each in gpus.smaller_gpus(draft, basis))
    return next((each for each in smaller if host.fits(each, basis)), None) or _with_host(draft, basis)


def _with_host(draft: Draft, basis: Basis) -> Draft:
    return host.with_time(host.with_memory(host.with_cores(draft, basis), basis), basis)


def _left_alone(basis: Basis) -> list[str]:
    if basis.has_unseen_tasks:
        whole = "Ask again when all have run" if basis.is_array else f"See `sgpu advise {basis.run.info.array_job_id}`"
        return [f"Cores, memory and time are not lowered, as other tasks may need more. {whole}."]
    if not shows_its_needs(basis.run, basis.settings):
        how = "was too short to tell" if basis.run.info.ran_whole else "did not do all its work in one run"
        return [f"Cores, memory and time are not lowered, as the job {how}."]
    return []


def _savings(before: Request, after: Request, hours: float) -> Savings:
    def less(earlier: float | None, later: float | None) -> float:
        return max(0.0, (earlier or 0) * before.nodes - (later or 0) * after.nodes)

    return Savings(
        (before.gpus - after.gpus) * hours,
        less(before.cores_per_node, after.cores_per_node) * hours,
        less(before.memory_bytes, after.memory_bytes) / 2**30 * hours,
        max(0.0, (before.seconds or 0) - (after.seconds or 0)),
    )
