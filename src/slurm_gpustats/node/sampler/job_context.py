"""A job on this node, as the hook's environment and Slurm's files describe it."""

import os
from collections.abc import Callable, Mapping

from slurm_gpustats.gpu.device import Found, KnownDevice, Slot
from slurm_gpustats.gpu.vendors import DEMO_VARIABLE, local_vendor
from slurm_gpustats.model.enums import Ending, RunSource
from slurm_gpustats.model.figures import Reason
from slurm_gpustats.model.node_record import Gpu, Host, NodeRecord, NodeRun
from slurm_gpustats.node.sampler.discovery import Discovery
from slurm_gpustats.node.sampler.session import Target
from slurm_gpustats.slurm import hook_environment
from slurm_gpustats.slurm.cgroups import HostMeter, JobKey, process_owner
from slurm_gpustats.slurm.cluster import find_slurm_conf
from slurm_gpustats.slurm.config import NodeConfig, read_node_config
from slurm_gpustats.slurm.job_processes import Descendants, cgroup_processes
from slurm_gpustats.slurm.liveness import StepWatch
from slurm_gpustats.slurm.step_tasks import is_step_daemon


def node_name(environment: Mapping[str, str]) -> str:
    return environment.get("SLURMD_NODENAME") or os.uname().nodename.partition(".")[0]


class JobContext:
    def __init__(self, environment: Mapping[str, str]) -> None:
        self.environment = environment
        self.node = node_name(environment)
        self.info = hook_environment.job_info(environment)
        self.slots = local_vendor().rules.job_slots(environment)
        self.key = JobKey(str(self.info.job_id), environment.get("SLURM_JOB_SLUID"))
        self.cores = hook_environment.cores_on_node(environment)
        self.source = RunSource.DEMO if DEMO_VARIABLE in environment else RunSource.HOOK
        self.config: NodeConfig | None
        try:
            self.config = read_node_config(find_slurm_conf(environment), self.node)
        except OSError:
            self.config = None

    def target(self, gpu_order: str) -> Target:
        """What a `Session` needs to measure this job. `gpu_order` is the setting sampler.gpu_order."""

        def choose(discovery: Discovery) -> list[tuple[Slot, Found]]:
            if discovery.failure:
                return [(slot, discovery.failure) for slot in self.slots]
            names = [slot.name for slot in self.slots]
            found = local_vendor().rules.resolve(names, list(discovery.cards), self.config, gpu_order)
            return list(zip(self.slots, found, strict=True))

        target = Target(self.node, choose, lambda pid: process_owner(pid, self.key), self._shard_count)
        may_stray = not (self.config and self.config.confined)
        return target._replace(believes_processes=self._believes_processes, may_stray=may_stray)

    def host_meter(self) -> HostMeter:
        return HostMeter(self.cgroup_root, self.node, self.key, self.cores)

    def process_lister(self, host: HostMeter) -> Callable[[], set[int]]:
        """Returns a function that lists the job's processes on this node."""
        of_steps = Descendants(lambda pid: is_step_daemon(pid, self.info.job_id))
        return lambda: cgroup_processes(host.folder) if host.folder else of_steps.pids()

    @property
    def cgroup_root(self) -> str:
        return self.config.cgroup_root if self.config else "/sys/fs/cgroup"

    @property
    def slurmd_spool(self) -> str:
        return self.config.slurmd_spool if self.config else "/var/spool/slurmd"

    @property
    def script_path(self) -> str:
        """Where slurmd keeps the batch script while it runs, on the job's first node."""
        return f"{self.slurmd_spool}/job{self.info.job_id or 0:05}/slurm_script"

    def step_watch(self) -> StepWatch:
        return StepWatch(self.slurmd_spool, self.node, self.info.job_id)

    def record(self, record_id: str, sequence: int, node_run: NodeRun, gpus: list[Gpu]) -> NodeRecord:
        return NodeRecord(record_id, sequence, self.source, self.info, node_run, gpus)

    def unmeasured_node_run(self, start: float | None, seen: float, ending: Ending | None, reason: Reason) -> NodeRun:
        return NodeRun(self.node, start, seen, ending, Host(cores=self.cores, unavailable=reason))

    def _believes_processes(self, discovery: Discovery) -> bool:
        """A confined job can open only its own cards. For any other, its numbers are as clear as the cards' order."""
        if self.config is None:
            return False
        has_numbers = any(slot.uuid is None for slot in self.slots)
        return self.config.confined or (has_numbers and local_vendor().rules.has_unknown_order(discovery.cards))

    def _shard_count(self, device: KnownDevice, discovery: Discovery) -> int | None:
        if self.config is None:
            return None
        return local_vendor().rules.shard_count(device.identity, self.config, len(discovery.devices()))
