"""The words for GPUs that did nothing."""

from slurm_gpustats.findings.wording.phrases import Evidence, Words, place, some
from slurm_gpustats.gpu.vendors import words_of
from slurm_gpustats.units import duration, percent, plural, size

_LOADED_BYTES = 2**30
_CUT_SHORT = {
    "FAILED": "The job failed, perhaps before it got that far. Read its output first.",
    "OUT_OF_MEMORY": "The job ran out of memory, perhaps before it got that far. Mend that first.",
}
_SHARE_OUT = "Share the work out evenly, or run it as separate jobs that each end when they are done."


def interactive_fix(seen: Evidence) -> str:
    if seen["running"]:
        return "Release the allocation (exit, or scancel) while you are not using its GPUs."
    return "Release an interactive allocation when you are not using its GPUs. To edit or read, ask for none."


def _never_used(seen: Evidence) -> Words:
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


def _unused_gpus(seen: Evidence) -> Words:
    return Words(
        f"Only {seen['used']} of {seen['gpus']} GPUs worked; {some(seen['unused_gpus'])} did nothing.",
        _CUT_SHORT.get(seen.get("state", "")) or "Ask for fewer, or start one process for each GPU (srun, torchrun).",
    )


def _spare_gpus(seen: Evidence) -> Words:
    spare, others = seen["spare_gpus"], seen["also_in"]
    also = f" Some sat idle in {some(others)} too." if others else ""
    return Words(
        f"In {place(seen)}, {len(spare)} of {seen['gpus']} GPUs sat idle for {duration(seen['seconds'])}: "
        f"{some(spare)}.{also}",
        "Spread that work over all the GPUs, or run it as a job of its own that asks for fewer.",
    )


def _slow_start(seen: Evidence) -> Words:
    if "only" in seen:
        return Words(
            f"{some(seen['only'])} began only after {duration(seen['only_seconds'])}, while others worked.", _SHARE_OUT
        )
    return Words(
        f"Work began only after {duration(seen['seconds'])}, {percent(seen['percent'])} of the time.",
        "Download, unpack and prepare in a job without GPUs, and make this one depend on it.",
    )


def _idle_tail(seen: Evidence) -> Words:
    if "only" in seen:
        return Words(
            f"{some(seen['only'])} did nothing for the last {duration(seen['only_seconds'])}, while others worked.",
            _SHARE_OUT,
        )
    if seen["running"]:
        return Words(
            f"Nothing has run for the last {duration(seen['seconds'])}.",
            "Check whether the job's output still moves. If it is done or hung, end the job.",
        )
    return Words(
        f"Nothing ran for the last {duration(seen['seconds'])}, {percent(seen['percent'])} of the time.",
        "Make the job exit when its GPU work ends, and move later steps to a job without GPUs.",
    )


def _mostly_idle(seen: Evidence) -> Words:
    return Words(
        f"The job was idle for {percent(seen['idle_percent'])} of its time, in long gaps between uses.",
        "Run the GPU parts as batch jobs of their own, and release the GPU in between.",
    )


def _stalls(seen: Evidence) -> Words:
    if odd_one := seen.get("odd_one_out"):
        return Words(
            f"{odd_one} worked on while the others paused, which cost {percent(seen['percent'])} of the GPUs' time: "
            "they may be waiting for it.",
            "Even out the work, and look for what that rank alone does, such as logging or checkpoints.",
        )
    gaps = (
        [f"{plural(seen['pauses'], 'pause')} of about {duration(seen['mean_pause_seconds'])}"] if seen["pauses"] else []
    )
    gaps += [f"{duration(seen['long_gap_seconds'])} in long gaps"] if seen["long_gap_seconds"] else []
    return Words(
        f"Work stopped for {percent(seen['percent'])} of the time: {', and '.join(gaps)}.",
        "Load data ahead of need, and write checkpoints less often or in the background.",
    )


WORDS = {
    "never_used": _never_used,
    "unused_gpus": _unused_gpus,
    "spare_gpus": _spare_gpus,
    "slow_start": _slow_start,
    "idle_tail": _idle_tail,
    "mostly_idle": _mostly_idle,
    "stalls": _stalls,
}
