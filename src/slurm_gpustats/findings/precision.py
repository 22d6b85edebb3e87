"""Finds a PyTorch job that computes in FP32 and leaves the tensor cores idle."""

from slurm_gpustats.findings.case import Case
from slurm_gpustats.findings.definition import Definition, Evidence, Found, Threshold, Words
from slurm_gpustats.findings.gpu_time import GpuTime
from slurm_gpustats.model.generations import has_feature
from slurm_gpustats.model.metrics import FP32_ACTIVITY, TENSOR_ACTIVITY
from slurm_gpustats.units import percent

_BUSY = Threshold("busy_fp32_percent", 30.0, "FP32 activity from which those pipes count as busy.")
_IDLE_PERCENT = 2.0
_FIX = (
    'Try TF32, with torch.set_float32_matmul_precision("high"), or bf16, with torch.autocast. Both round more '
    "coarsely, so check the results."
)


def _while_working(used: list[GpuTime], key: str) -> float | None:
    """A gauge's mean over the time in which these GPUs worked, or None unless all of them have it."""
    total = 0.0
    for each in used:
        mean = each.gpu.figures.mean(key)
        if mean is None:
            return None
        total += mean * each.measured
    return min(100.0, total / (sum(each.working for each in used) or 1))


def _idle_tensor_cores(case: Case) -> Found | None:
    used = case.used
    if not case.has_unexplained_work or not all(e.gpu.runs_pytorch and has_feature(e.gpu.model, "TF32") for e in used):
        return None
    fp32, tensor = _while_working(used, FP32_ACTIVITY), _while_working(used, TENSOR_ACTIVITY)
    if fp32 is None or tensor is None or fp32 < _BUSY.of(case.settings) or tensor >= _IDLE_PERCENT:
        return None
    return Found("note", {FP32_ACTIVITY: fp32, TENSOR_ACTIVITY: tensor})


def _words(seen: Evidence) -> Words:
    return Words(
        f"While working, PyTorch kept the FP32 pipes {percent(seen[FP32_ACTIVITY])} busy and the tensor cores "
        f"{percent(seen[TENSOR_ACTIVITY])}. Those multiply matrices several times as fast.",
        _FIX,
    )


IDLE_TENSOR_CORES = Definition(
    "idle_tensor_cores", "Tensor cores left idle", _idle_tensor_cores, _words,
    means="On cards with TF32, FP32 activity while working was {busy_fp32_percent} or more, and tensor activity under "
    "2%. On each, a process had PyTorch's library among the names of its mapped files.",
    is_not="A gain for work that has no matrix products, or needs all of FP32's digits.", user_action=_FIX,
    thresholds=(_BUSY,),
)  # fmt: skip
