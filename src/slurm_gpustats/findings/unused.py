"""Findings about GPUs that did nothing, for the whole job or for a step of it."""

from slurm_gpustats.findings.case import Case
from slurm_gpustats.findings.definition import Definition, Evidence, Found, LossKind, Words
from slurm_gpustats.findings.gpu_time import GpuTime, Lost
from slurm_gpustats.findings.loss_segments import place, place_of
from slurm_gpustats.gpu.vendors import words_of
from slurm_gpustats.units import duration, size, some

_LOADED_BYTES = 2**30
_CUT_SHORT = {
    "FAILED": "The job failed, perhaps before it got that far. Read its output first.",
    "OUT_OF_MEMORY": "The job ran out of memory, perhaps before it got that far. Mend that first.",
}


def _left_unused(case: Case, evidence: Evidence) -> Found | None:
    is_brief = max(each.quiet for each in case.unused) < case.settings.min_idle_seconds
    if is_brief and case.run.end is None:  # a running job may still be starting
        return None
    return Found("note" if is_brief else "warning", evidence | case.cut_short, case.unused, GpuTime.all_quiet)


def _never_used(case: Case) -> Found | None:
    unused = case.unused
    if case.used or not unused:
        return None
    held = max(each.held_bytes for each in unused)
    seconds = max(each.quiet for each in unused)
    return _left_unused(case, {"gpus": len(unused), "seconds": seconds, "held_bytes": held, "vendor": case.run.vendor})


def _never_used_words(seen: Evidence) -> Words:
    cut_short = _CUT_SHORT.get(seen.get("state", ""))
    if seen["held_bytes"] >= _LOADED_BYTES:
        which = "its GPU" if seen["gpus"] == 1 else f"all {seen['gpus']} GPUs"
        hang = " Otherwise it may have hung at its start." if seen.get("state") == "TIMEOUT" else ""
        return Words(
            f"The job loaded up to {size(seen['held_bytes'])}, but left {which} idle for {duration(seen['seconds'])}.",
            cut_short
            or f"If it waits for requests or input, start it when there is work, and end it afterwards.{hang}",
        )
    which = "its GPU" if seen["gpus"] == 1 else f"any of its {seen['gpus']} GPUs"
    toolkit = words_of(seen["vendor"]).toolkit
    return Words(
        f"The job never used {which} in {duration(seen['seconds'])}.",
        cut_short
        or f"Check that the program is built for {toolkit} and finds the GPU. "
        "If it needs none, remove --gres and --gpus.",
    )


NEVER_USED = Definition(
    "never_used", "No GPU was used", _never_used, _never_used_words,
    means="No GPU was used. Brief blips do not count as use, if they sum to under 10 s, or are low, scattered and "
    "average under 0.5%, or come on a few of the cards over which an idle model is spread.",
    is_not="Raised for time that was not measured.",
    user_action="Check that the program finds the GPU. If it needs none, ask for none. Release an idle salloc.",
    loss=LossKind.IDLE, at_stake="All",
)  # fmt: skip


def _unused_gpus(case: Case) -> Found | None:
    used, unused = case.used, case.unused
    if not used or not unused:
        return None
    evidence = {"used": len(used), "gpus": len(used + unused), "unused_gpus": [each.gpu.label for each in unused]}
    return _left_unused(case, evidence | {"nodes": len({each.gpu.node for each in used + unused})})


def _unused_gpus_words(seen: Evidence) -> Words:
    return Words(
        f"Only {seen['used']} of {seen['gpus']} GPUs worked; {some(seen['unused_gpus'])} did nothing.",
        _CUT_SHORT.get(seen.get("state", "")) or "Ask for fewer, or start one process for each GPU (srun, torchrun).",
    )


UNUSED_GPUS = Definition(
    "unused_gpus", "Some GPUs were never used", _unused_gpus, _unused_gpus_words,
    means="Some GPUs were used and others never.",
    is_not="Raised for GPUs that rested for only part of the job.",
    user_action="Ask for fewer, or start one process for each GPU. `sgpu advise JOBID` gives the request.",
    loss=LossKind.SPARE, at_stake="The unused GPUs'",
)  # fmt: skip


def _spare_gpus(case: Case) -> Found | None:
    _, lopsided, has_spares = case.division
    if not has_spares:
        return None

    def lost(whole: GpuTime) -> Lost:
        parts = [each.spares[whole.gpu.label].all_quiet() for each in lopsided if whole.gpu.label in each.spares]
        return Lost(*map(sum, zip(*parts, strict=True)))

    worst, *others = lopsided
    evidence = {"gpus": len(case.used), "spare_gpus": list(worst.spares), "seconds": worst.seconds}
    evidence |= place_of(worst.segment, worst.hours / sum(each.hours for each in lopsided))
    evidence["also_in"] = [each.segment.id or each.segment.name for each in others]
    return Found("warning", evidence, case.used, lost, locate=lambda _: [])


def _spare_gpus_words(seen: Evidence) -> Words:
    spare, others = seen["spare_gpus"], seen["also_in"]
    also = f" Some sat idle in {some(others)} too." if others else ""
    return Words(
        f"In {place(seen)}, {len(spare)} of {seen['gpus']} GPUs sat idle for {duration(seen['seconds'])}: "
        f"{some(spare)}.{also}",
        "Spread that work over all the GPUs, or run it as a job of its own that asks for fewer.",
    )


SPARE_GPUS = Definition(
    "spare_gpus", "GPUs were spare in a step", _spare_gpus, _spare_gpus_words,
    means="In steps or phases that add up to {min_idle_seconds}, some GPUs did nothing while others worked, and that "
    "cost {min_share_percent} of the job.",
    is_not="A sign that the rest of the job needs fewer.",
    user_action="Spread that work over all the GPUs, or run it as a smaller job of its own.",
    loss=LossKind.SPARE, at_stake="Those GPUs' time in them",
)  # fmt: skip
