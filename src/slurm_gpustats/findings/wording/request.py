"""The words for a request that was too large or too small."""

from slurm_gpustats.findings.wording.phrases import Evidence, Words
from slurm_gpustats.units import duration, listed, plural, size


def _oversized_gpu(seen: Evidence) -> Words:
    kind = "MIG slice" if seen["is_slice"] else "card"
    return Words(
        f"The peak of {size(seen['peak_bytes'])} would fit this cluster's {seen['smaller']} {kind} "
        f"({size(seen['smaller_bytes'])}); the job held {size(seen['total_bytes'])}.",
        "A smaller GPU is often free sooner, though it may be slower.",
    )


def _near_memory_limit(seen: Evidence) -> Words:
    return Words(
        f"{seen['gpu']} held {size(seen['peak_bytes'])} of its {size(seen['total_bytes'])} while working.",
        "The job failed, so it may have run out. If its output says so, lower the batch size or ask for a larger GPU."
        if seen.get("state") == "FAILED"
        else "If it runs out, lower the batch size or ask for a larger GPU. Some frameworks reserve it all by design.",
    )


def _oversized_request(seen: Evidence) -> Words:
    parts = []
    if cores := seen.get("cores"):
        parts.append(f"{cores['used']:.1f} of {plural(cores['asked'], 'core')}")
    if memory := seen.get("memory_bytes"):
        parts.append(f"{size(memory['used'])} of {size(memory['asked'])} of host memory")
    if time := seen.get("seconds"):
        parts.append(f"{duration(time['used'])} of its limit of {duration(time['asked'])}")
    return Words(f"The job used {listed(parts)}.", "Ask for less: a smaller job starts sooner.")


def _out_of_memory(seen: Evidence) -> Words:
    limit = f" of {size(seen['limit_bytes'])} a node" if seen["limit_bytes"] else ""
    return Words(
        f"{'The job' if seen['whole_job'] else 'A step'} was killed at its limit{limit} for host memory.",
        "Raise --mem, or use fewer data-loader workers. This is not the GPU's memory.",
    )


def _timed_out(seen: Evidence) -> Words:
    limit = f" of {duration(seen['limit_seconds'])}" if seen["limit_seconds"] else ""
    return Words(
        f"The job was ended at its time limit{limit}.",
        "Raise --time if the partition allows it, or write checkpoints and resume from them.",
    )


def _restarts(seen: Evidence) -> Words:
    # --signal is no help: a requeue does not send it, and it kills a script that does not trap it.
    return Words(
        f"{plural(seen['restarts'], 'restart')} cut earlier runs short; their work is lost unless it was saved.",
        "Write checkpoints at intervals, and resume from the newest. This line keeps the earlier runs' output:",
        "--open-mode=append",
    )


WORDS = {
    "oversized_gpu": _oversized_gpu,
    "near_memory_limit": _near_memory_limit,
    "oversized_request": _oversized_request,
    "out_of_memory": _out_of_memory,
    "timed_out": _timed_out,
    "restarts": _restarts,
}
