"""The words for faults, and for gaps in the data."""

import math

from slurm_gpustats.findings.wording.phrases import Evidence, Words, some
from slurm_gpustats.gpu.vendors import words_of
from slurm_gpustats.units import percent


def _throttled(seen: Evidence) -> Words:
    return Words(
        f"{seen['gpu']} was slowed by {seen['cause']} for {percent(seen['percent'])} of the time.",
        "This is not your doing. Tell the admins, and do not trust this run's timings.",
    )


def _hardware_fault(seen: Evidence) -> Words:
    return Words(
        f"A hardware or driver fault hit {some(seen['gpus'])}: {some(seen['causes'])}.",
        "This is not your doing. Tell the admins, check the results, and run the job again.",
    )


def _application_fault(seen: Evidence) -> Words:
    code, vendor = seen["xids"][0], words_of(seen["vendor"])
    name, fault = vendor.fault_name(code), vendor.fault(code)
    return Words(f"The program raised {name} on {some(seen['gpus'])}: {fault.event}.", fault.user_action)


def _rounded_down(share_percent: float) -> float:
    """Rounds as the report's line "Measured" does, so that the two agree."""
    return math.floor(share_percent) if share_percent >= 1 else share_percent


def _incomplete_data(seen: Evidence) -> Words:
    extent = (
        f"known for only {percent(_rounded_down(100 * seen['coverage']))} of the job"
        if seen["coverage"]
        else "not known"
    )
    why = f": {seen['reason']}" if seen["reason"] else ""
    return Words(f"Utilisation is {extent}, so the job is not judged{why}.", "")


def _wrong_gpu(seen: Evidence) -> Words:
    variable = words_of(seen["vendor"]).visible_variable
    return Words(
        f"The job's processes ran on {some(seen['other_gpus'])}, which we did not take for one of its GPUs.",
        f"Do not set {variable} yourself. If you did not, ask an admin to run `sgpu admin doctor`.",
    )


WORDS = {
    "throttled": _throttled,
    "hardware_fault": _hardware_fault,
    "application_fault": _application_fault,
    "incomplete_data": _incomplete_data,
    "wrong_gpu": _wrong_gpu,
}
