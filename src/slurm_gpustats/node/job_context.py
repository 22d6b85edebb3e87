"""A job on this node, as the hook's environment and Slurm's files describe it."""

import os
from collections.abc import Mapping

from slurm_gpustats.core.records import Gpu, Host, NodeRecord, Reason, Stay
from slurm_gpustats.gpu.device import Device
from slurm_gpustats.gpu.drivers import DEMO_VARIABLE
from slurm_gpustats.node.resolve import resolve
from slurm_gpustats.node.session import Subject
from slurm_gpustats.node.survey import Found, Survey
from slurm_gpustats.slurm import hook_environment
from slurm_gpustats.slurm.cgroups import HostMeter, JobKey, process_owner
from slurm_gpustats.slurm.cluster import find_slurm_conf
from slurm_gpustats.slurm.config import NodeConfig, read_node_config
from slurm_gpustats.slurm.hook_environment import Slot
from slurm_gpustats.slurm.liveness import StepWatch


def node_name(environment: Mapping[str, str]) -> str:
    return environment.get("SLURMD_NODENAME") or os.uname().nodename.partition(".")[0]


class JobContext:
    def __init__(self, environment: Mapping[str, str]) -> None:
        self.environment = environment
        self.node = node_name(environment)
        self.info = hook_environment.job_info(environment)
        self.slots = hook_environment.gpu_slots(environment)
        self.key = JobKey(str(self.info.job_id), environment.get("SLURM_JOB_SLUID"))
        self.cores = hook_environment.cores_on_node(environment)
        self.source = "demo" if DEMO_VARIABLE in environment else "hook"
        self.config: NodeConfig | None
        try:
            self.config = read_node_config(find_slurm_conf(environment), self.node)
        except OSError:
            self.config = None

    def subject(self, gpu_order: str) -> Subject:
        def choose(survey: Survey) -> list[tuple[Slot, Found]]:
            if survey.failure:
                return [(slot, survey.failure) for slot in self.slots]
            found = resolve([slot.name for slot in self.slots], list(survey.cards), self.config, gpu_order)
            return list(zip(self.slots, found, strict=True))

        return Subject(self.node, choose, lambda pid: process_owner(pid, self.key), self._shares)

    def host_meter(self) -> HostMeter:
        return HostMeter(self.config.cgroup_root if self.config else "/sys/fs/cgroup", self.node, self.key, self.cores)

    def step_watch(self) -> StepWatch:
        return StepWatch(self.config.slurmd_spool if self.config else "/var/spool/slurmd", self.node, self.info.job_id)

    def record(self, record_id: str, sequence: int, stay: Stay, gpus: list[Gpu]) -> NodeRecord:
        return NodeRecord(record_id, sequence, self.source, self.info, stay, gpus)

    def unmeasured_stay(self, start: float | None, seen: float, ending: str | None, reason: Reason) -> Stay:
        return Stay(self.node, start, seen, ending, Host(cores=self.cores, unavailable=reason))

    def _shares(self, device: Device, survey: Survey) -> int | None:
        return self.config.shares(device.identity.minor, len(survey.devices())) if self.config else None
