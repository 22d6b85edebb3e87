"""A confined cluster with all that makes jobs untidy: mixed GPU types, wrong clocks, power saving and few job ids."""

import contextlib
import fcntl

from support import machine
from support.cluster import Cluster
from support.gpus import GIB, a100

# Each node's GPU types by device file, its Gres= in slurm.conf, and how far its clock is ahead.
NODES = {
    "mixed": (("small", "big", "small", "big"), "gpu:big:2,gpu:small:2", 0),
    "slow": (("small", "small", "big", "big"), "gpu:big:2,gpu:small:2", -90),
    "fast": (("big",) * 4, "gpu:big:4", 45),
    "saver": (("small",) * 4, "gpu:small:4", 0),
}
_SETTINGS = """\
PrologFlags=Alloc
DefMemPerCPU=50
MaxJobId={last_id}
MaxJobCount={job_ids}
MinJobAge=2
KillWait=2
MessageTimeout=30
PreemptType=preempt/partition_prio
PreemptMode=SUSPEND,GANG
SchedulerTimeSlice=5
PartitionName=requeued Nodes=ALL PriorityTier=0 PreemptMode=REQUEUE
PartitionName=gang Nodes=mixed,slow PriorityTier=0 OverSubscribe=FORCE:2
SuspendTime=86400
SuspendTimeout=2
ResumeTimeout=120
SuspendProgram=/bin/true
ResumeProgram=/bin/true
"""
# A step on each of the job's nodes notes which device files it can open.
_PROBE = """\
for minor in 0 1 2 3; do
    case $( { true <"$1/dev/nvidia$minor"; } 2>&1) in *permitted*) ;; *) opened="$opened $minor" ;; esac
done
echo "$SLURM_JOB_ID $SLURMD_NODENAME $(date +%s.%N)$opened" >>"$1/out/opened"
"""


def uuid_of(node, minor):
    return f"GPU-{node}-{minor}"


def load_of(uuid):
    return 20 + 20 * int(uuid[-1])


class UntidyCluster(Cluster):
    """Each node has an installation of its own, with its own spool and clock. They share one database."""

    def __init__(self, new_site, job_ids):
        gres = "".join(
            f"NodeName={node} Name=gpu Type={kind} File={{dev}}/nvidia{minor}\n"
            for node, (kinds, _, _) in NODES.items()
            for minor, kind in enumerate(kinds)
        )
        nodes = {node: declared for node, (_, declared, _) in NODES.items()}
        super().__init__(_SETTINGS.format(job_ids=job_ids, last_id=job_ids + 1), cgroups=True, gres=gres, nodes=nodes)
        self.job_ids, self.sites, self._locks = job_ids, {}, contextlib.ExitStack()
        for node, (_, _, offset) in NODES.items():
            site = self.sites[node] = new_site(slurm_conf=self.conf, database=f"sqlite:///{self.folder}/sgpu.db")
            # The driver's order is not that of the device files.
            cards = {minor: uuid_of(node, minor) for minor in (2, 3, 0, 1)}
            site.play([a100(uuid, minor, util=load_of(uuid), memory=GIB) for minor, uuid in cards.items()])
            site.configure("[sampler]\nslurm_check_seconds = 5")
            if offset:
                site.node_environment |= machine.skewed_clock(site.folder, offset)
            if node != "mixed":  # with its lock held there is no courier, so records come only when they are flushed
                fcntl.flock(self._locks.enter_context(open(site.spool / "courier.lock", "w")), fcntl.LOCK_EX)  # noqa: SIM115
        for hook in ("prolog", "epilog"):
            self._write_hook(hook)
        machine.write_script(self.folder / "probe", _PROBE)
        (self.folder / "out/opened").touch()
        (self.folder / "out/opened").chmod(0o666)

    def close(self):
        super().close()
        self._locks.close()

    def run(self, *command, **options):
        """Slurm 22.05's controller can crash under these lives. It is started again, as systemd would."""
        try:
            return super().run(*command, **options)
        except AssertionError:
            if not self.has_lost_controller():
                raise
        print("slurmctld crashed")
        self.start_controller()
        return super().run(*command, **options)

    def prologs(self):
        """Each time that Slurm ran the Prolog of a job with GPUs: the job id, the node and the true time."""
        lines = map(str.split, (self.folder / "prolog.log").read_text().splitlines())
        return [(int(job_id), node, float(moment)) for job_id, node, moment, *gpus in lines if gpus]

    def opened(self):
        """Each time that a job tried the device files: its id, the node, the true time and the cards that opened."""
        lines = map(str.split, (self.folder / "out/opened").read_text().splitlines())
        return [
            (int(job_id), node, float(moment), {uuid_of(node, minor) for minor in minors})
            for job_id, node, moment, *minors in lines
        ]

    def _write_hook(self, hook):
        script = (
            f'echo "$SLURM_JOB_ID $SLURMD_NODENAME $(/bin/date +%s.%N) $SLURM_JOB_GPUS" >>{self.folder}/{hook}.log\n'
        )
        for node, site in self.sites.items():
            variables = " ".join(f"{name}='{value}'" for name, value in site.node_environment.items())
            script += f'[ "$SLURMD_NODENAME" != {node} ] || {variables} exec {site.etc}/{hook}.sh\n'
        machine.write_script(self.folder / hook, script)
