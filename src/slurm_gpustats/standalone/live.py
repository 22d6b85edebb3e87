"""Readings straight from a running job's nodes, through steps of our own."""

import json
import os
import subprocess
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from typing import Any

from slurm_gpustats.errors import UnreachableError
from slurm_gpustats.model.runs import Run
from slurm_gpustats.node.sampler.user_sampler import user_sampler_command
from slurm_gpustats.slurm import hostlist
from slurm_gpustats.slurm.commands import own_step

Reading = dict[str, Any]
# Inside an allocation, srun would take these as options, and give our one task only a task's share of the GPUs.
_GPU_OPTIONS = ("SLURM_GPUS", "SLURM_GPU_BIND", "SLURM_GRES", "SLURM_TRES_", "SLURM_NTASKS_PER_GPU")


def live_readings(run: Run) -> Iterator[Reading]:
    """Starts a sampler on each of the job's nodes, and yields one GPU's readings at a time until the job ends."""
    command = own_step(run.info.job_id)
    environment = {name: value for name, value in os.environ.items() if not name.startswith(_GPU_OPTIONS)}

    def is_granted(options: list[str]) -> bool:
        return subprocess.run([*command, *options, "true"], capture_output=True, env=environment).returncode == 0

    reader, writer = os.pipe()
    with tempfile.TemporaryFile("a+") as errors, open(reader) as lines, ExitStack() as steps:
        try:
            for options in step_options(run, is_granted):
                words = [*command, *options, *user_sampler_command("live")]
                step = subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=writer, stderr=errors, env=environment)
                steps.callback(_end, step)
        except OSError as error:
            raise UnreachableError(f"cannot run srun: {error.strerror}; leave out --live") from None
        finally:
            os.close(writer)
        got_any = False
        for line in lines:
            with suppress(ValueError):
                if isinstance(reading := json.loads(line), dict) and "slot" in reading:
                    got_any = True
                    yield reading
        if not got_any:
            errors.seek(0)
            cause = (errors.read().strip().splitlines() or ["it printed nothing"])[0]
            raise UnreachableError(f"srun could not watch job {run.id} ({cause}); leave out --live")


def step_options(run: Run, is_granted: Callable[[list[str]], bool]) -> list[list[str]]:
    """The options of each step. The nodes with the same number of the job's GPUs share one, which asks for them all.

    A step that asks for none inherits the job's request, which with --gpus-per-task is a single task's.
    """
    released = {node_run.node for node_run in run.node_runs if node_run.ending}
    gpu_counts = Counter(gpu.node for gpu in run.gpus if gpu.node and gpu.node not in released)
    nodes = [node for node in hostlist.expand(run.nodes or "") if node not in released]
    if not gpu_counts or any(gpu.shards and gpu.shared is not False for gpu in run.gpus):
        count = run.info.node_count or len(nodes) or 1
        return [[f"--nodes={count}", f"--ntasks={count}"]]
    by_gres, by_gpus = [], []
    for count in sorted(set(gpu_counts.values()), reverse=True):
        alike = [node for node, its_count in gpu_counts.items() if its_count == count]
        by_gres.append([*_one_task_on_each(alike), f"--gres=gpu:{count}"])
        by_gpus.append([*_one_task_on_each(alike), f"--gpus={count * len(alike)}"])
    # Slurm 22.05 refuses a --gres above the job's --gpus-per-task. On 24.11, a step with --gpus can wait for ever.
    steps = by_gres if is_granted(by_gres[0]) else by_gpus
    unreported = [node for node in nodes if node not in gpu_counts]
    if unreported and any(gpu.node is None for gpu in run.gpus):
        steps.append(_one_task_on_each(unreported))
    return steps


def _one_task_on_each(nodes: list[str]) -> list[str]:
    return [f"--nodelist={hostlist.compress(nodes)}", f"--nodes={len(nodes)}", f"--ntasks={len(nodes)}"]


def _end(step: "subprocess.Popen[bytes]") -> None:
    step.terminate()
    with suppress(subprocess.TimeoutExpired):
        step.wait(5)
