"""Random lives for jobs and nodes. Each life is a generator, which yields the seconds to wait before it goes on."""

import time
from collections import Counter

from oracle.untidy_cluster import NODES
from support import machine

_USERS = (0, 1, machine.NOBODY)
_PATIENCE_SECONDS = 30


class Lives:
    def __init__(self, cluster, chance):
        self._cluster, self._chance = cluster, chance
        self._deck, self._troubled_nodes = [], set()
        self.lived = Counter()

    def next_life(self):
        """Kinds are dealt from a shuffled deck, so that a short run has them all."""
        if not self._deck:
            self._deck = [
                *(self.plain, self.without_gpus, self.array, self.heterogeneous, self.requeued, self.requeued_at_exit),
                *(self.preempted, self.gang, self.suspended, self.cancelled_while_suspended, self.shrunk),
                *(self.cancelled, self.node_failure, self.power_saving),
            ]
            self._chance.shuffle(self._deck)
            if not self.lived:  # a short run has only this deck, and in it a node's trouble hits no other job
                self._deck.sort(key=lambda life: life not in (self.node_failure, self.power_saving))
        life = self._deck.pop()
        self.lived[life.__name__] += 1
        return life()

    def plain(self):
        yield from self._submit(*self._request())

    def without_gpus(self):
        yield from self._submit()

    def array(self):
        job_id = yield from self._submit(f"--array=1-3%{self._chance.randint(1, 3)}", "--gres=gpu:1", seconds=2)
        yield self._chance.uniform(0, 5)
        self._slurm(*self._chance.choice([("scancel",), ("scontrol", "requeue"), ("true",)]), f"{job_id}_2")

    def heterogeneous(self):
        first, second = self._chance.sample(sorted(NODES), 2)
        components = ("--gres=gpu:1", f"-w{first}", ":", "--gres=gpu:2", f"-w{second}")
        job_id = yield from self._submit(*components, srun="--het-group=0,1")
        yield from self._until_running(job_id)
        self._slurm(*self._chance.choice([("scancel",), ("scontrol", "requeue"), ("true",)]), job_id)

    def requeued(self):
        job_id = yield from self._submit(*self._request(), seconds=6)
        for _ in range(self._chance.randint(1, 2)):
            yield from self._until_running(job_id)
            self._slurm("scontrol", "requeue", job_id)

    def requeued_at_exit(self):
        job_id = yield from self._submit(*self._request(), seconds=1)
        yield from self._until(lambda: self._state(job_id) in ("COMPLETED", ""))
        self._slurm("scontrol", "requeue", job_id)

    def preempted(self):
        node = self._chance.choice(sorted(NODES))
        job_id = yield from self._submit("-prequeued", f"-w{node}", "--gres=gpu:2", seconds=6)
        yield from self._until_running(job_id)
        yield from self._submit(f"-w{node}", "--gres=gpu:3", seconds=1)

    def gang(self):
        node = self._chance.choice(["mixed", "slow"])
        for _ in range(2):
            yield from self._submit("-pgang", f"-w{node}", "-c5", "--gres=gpu:1", seconds=7)

    def suspended(self):
        job_id = yield from self._suspend()
        self._slurm("scontrol", self._chance.choice(["resume", "resume", "requeue"]), job_id)

    def cancelled_while_suspended(self):
        self._slurm("scancel", (yield from self._suspend()))

    def shrunk(self):
        job_id = yield from self._submit("-N3", "--gres=gpu:1", seconds=8)
        for nodes in self._chance.choice([[1], [2], [2, 1]]):
            yield from self._until_running(job_id)
            if self._state(job_id) == "RUNNING":  # resizing a job that is being requeued can crash Slurm 22.05
                self._slurm("scontrol", "update", f"job={job_id}", f"NumNodes={nodes}")

    def cancelled(self):
        job_id = yield from self._submit(*self._request())
        yield self._chance.expovariate(1.0)
        self._slurm("scancel", job_id)

    def node_failure(self):
        yield from self._wait_if_first("node_failure")
        node = self._chance.choice(["mixed", "slow", "fast"])
        on_failure = self._chance.choice(["--requeue", "--no-requeue", "--no-kill"])
        job_id = yield from self._submit("-N2", f"-w{node}", "--gres=gpu:1", on_failure, seconds=6)
        yield from self._until_running(job_id)
        if node not in self._troubled_nodes:
            self._troubled_nodes.add(node)
            self._cluster.stop_node(node)
            self._slurm("scontrol", "update", f"node={node}", "state=down", "reason=failed")
            yield self._chance.uniform(0, 5)
            self._cluster.start_node(node)
            self._slurm("scontrol", "update", f"node={node}", "state=resume")
            self._troubled_nodes.remove(node)

    def power_saving(self):
        yield from self._wait_if_first("power_saving")
        if "saver" in self._troubled_nodes:
            return
        self._troubled_nodes.add("saver")
        self._slurm("scontrol", "update", "node=saver", "state=power_down_force")
        yield from self._until(lambda: "saver" in self._cluster.nodes_in("powering_down,powered_down"))
        self._cluster.stop_node("saver")
        yield from self._submit("-wsaver", "--gres=gpu:2", self._chance.choice(["-N1", "-N2"]))
        yield from self._until(lambda: "saver" in self._cluster.nodes_in("powering_up"), seconds=120)
        yield self._chance.uniform(3, 8)
        self._cluster.start_node("saver", "-b")
        yield from self._until(lambda: "saver" not in self._cluster.nodes_in("powering_up"))
        self._troubled_nodes.remove("saver")

    def _wait_if_first(self, kind):
        if self.lived[kind] == 1:
            yield 2
            yield from self._until(lambda: not self._cluster.run("squeue", "-h"), seconds=90)

    def _request(self):
        kind = self._chance.choice(["", "", "big:", "small:"])
        return f"-N{self._chance.choice([1, 1, 2])}", f"--gres=gpu:{kind}{self._chance.choice([1, 1, 2])}"

    def _submit(self, *options, seconds=None, srun=""):
        folder, seconds = self._cluster.folder, seconds or round(self._chance.uniform(0, 4), 1)
        script = f"timeout 10 srun {srun} {folder}/probe {folder}; sleep {seconds}"
        command = ["sbatch", "--parsable", "-o/dev/null", *options, f"--wrap={script}"]
        uid = self._chance.choice(_USERS)
        while len(self._cluster.run("squeue", "-hr", "--states=all").splitlines()) > self._cluster.job_ids - 5:
            yield 1  # sbatch would wait for a free job id, and hold up the other lives
        return int(self._cluster.run(*command, uid=uid))

    def _suspend(self):
        job_id = yield from self._submit(*self._request(), seconds=8)
        yield from self._until_running(job_id)
        self._slurm("scontrol", "suspend", job_id)
        yield self._chance.uniform(1, 6)
        return job_id

    def _until_running(self, job_id):
        """And then for a moment more, which may be none."""
        yield from self._until(lambda: self._state(job_id) not in ("PENDING", "CONFIGURING", "COMPLETING"))
        yield self._chance.uniform(0, 3)

    def _until(self, condition, seconds=_PATIENCE_SECONDS):
        deadline = time.monotonic() + seconds
        while not condition() and time.monotonic() < deadline:
            yield 0.7

    def _state(self, job_id):
        return self._slurm("squeue", "-h", "--states=all", "-j", job_id, "-o", "%T").partition("\n")[0]

    def _slurm(self, *command):
        """Slurm may refuse, since the job may be in any state by now."""
        return self._cluster.run(*command, check=False)
