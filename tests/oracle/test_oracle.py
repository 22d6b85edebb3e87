"""Drives the real Slurm through random lives, and holds sgpu against what Slurm says."""

import contextlib
import heapq
import itertools
import random
import re
import sqlite3
import time

import pytest

from oracle import judge
from oracle.lives import Lives
from oracle.untidy_cluster import UntidyCluster
from support import machine
from support.cluster import need_slurm

pytestmark = pytest.mark.slurm
_LIVES_AT_ONCE = 7
_JOB_IDS = 100  # a long run uses each again, some minutes later
_LIVES_IN_A_ROUND = 42


@pytest.fixture
def cluster(new_site):
    need_slurm(cgroups=True)
    with contextlib.closing(UntidyCluster(new_site, _JOB_IDS)) as cluster:
        yield cluster.start()


class Oracle:
    def __init__(self, cluster, sgpu, seed):
        self._cluster, self._sgpu = cluster, sgpu
        self.lives, self._chance = Lives(cluster, random.Random(seed)), random.Random(seed)
        self._noted_ids, self._times_stuck = {}, 0

    def live(self, count):
        """Lets this many lives run to their end, a few at a time, while records and syncs come at random moments."""
        order = itertools.count()
        chores = [self._syncs(), self._deliveries(), self._hurry_requeued_jobs()]
        due = [(0.0, next(order), life) for life in chores]
        while count or len(due) > len(chores) or self._cluster.run("squeue", "-h"):
            if count and len(due) - len(chores) < _LIVES_AT_ONCE:
                heapq.heappush(due, (0.0, next(order), self.lives.next_life()))
                count -= 1
            moment, _, life = heapq.heappop(due)
            time.sleep(max(0.0, moment - time.monotonic()))
            if (pause := next(life, None)) is not None:
                heapq.heappush(due, (time.monotonic() + pause, next(order), life))

    def check(self):
        """Returns the disagreements, first of a query that cannot wait for sync, and then of what sync has stored."""
        for site in self._cluster.sites.values():
            machine.wait_for(
                lambda site=site: site.sgpu("admin", "flush") and not list(site.spool.glob("live/*.claim"))
            )
        with contextlib.suppress(AssertionError):  # a run that stays open is a disagreement below
            machine.wait_for(lambda: all(run.end for run in judge.true_runs(self._cluster)))
        truth = judge.true_runs(self._cluster)
        ids = ",".join({str(run.job_id) for run in truth})
        found = judge.disagreements(truth, self._sgpu("-aD", "-j", ids, "--json").json["jobs"])
        self._sgpu("admin", "sync")
        found += judge.disagreements(truth, self._sql(_STORED))
        jobs = self._sgpu("-aD", "-S", "now-1days", "--verbose", "--json").json["jobs"]
        found += judge.wrong_cards(self._cluster, truth, jobs)
        [total] = self._sql("SELECT SUM(gpu_hours) * 3600 AS seconds FROM sgpu_daily_usage")
        if total["seconds"] != pytest.approx(true_total := sum(run.gpu_seconds for run in truth)):
            found.append(f"the daily sums have {total['seconds']} GPU-seconds for {true_total}")
        return found + self._wrong_newest_jobs(truth) + self._lost_run_ids()

    def with_evidence(self, found):
        """The disagreements, with all that Slurm, the hooks and the database have of their job ids."""
        ids = sorted(set(re.findall(r"job_id=(\d+)", " ".join(found))))[:3] or ["1"]
        logs = [
            f"{log.stem} {line}"
            for log in self._cluster.folder.glob("*log.log")
            for line in log.read_text().splitlines()
        ]
        stored = self._sql(
            "SELECT job_id, run_id, slurm_start, slurm_end, state, node, n.started_at, n.seen_at, ending, n.details "
            f"FROM runs LEFT JOIN run_nodes n USING (run_id) WHERE job_id IN ({','.join(ids)})"
        )
        hooks = [line for line in logs if line.split()[1] in ids]
        return "\n".join([*found, judge.sacct(self._cluster, ids), *hooks, *(str(tuple(row)) for row in stored)])

    def _wrong_newest_jobs(self, truth):
        found = []
        for job_id, run in {run.job_id: run for run in truth}.items():
            theirs = self._cluster.run("sacct", "-aXnP", f"-j{job_id}", "-oJobIDRaw,UID").splitlines()
            [*_, uid] = [line.split("|")[1] for line in theirs if line.startswith(f"{job_id}|")]
            ours = {job["uid"] for job in self._sgpu(job_id, "--json").json["jobs"]}
            if ours != {int(uid)} and int(uid) == run.uid:  # sacct can show an older job for one that never started
                found.append(f"`sgpu {job_id}` shows jobs of {ours}: {run}")
        return found

    def _lost_run_ids(self):
        noted, self._noted_ids = self._noted_ids, {}
        return [
            f"{run_id} no longer names job_id={job_id}"
            for run_id, job_id in noted.items()
            if [job["job_id"] for job in self._sgpu(run_id, "--json", status=None).json["jobs"]] != [job_id]
        ]

    def _syncs(self):
        while True:
            yield self._chance.expovariate(1 / 5)
            self._noted_ids |= {
                row["run_id"]: row["job_id"] for row in self._sql(_STORED) if not row["end"] or not row["state"]
            }
            self._sgpu("admin", "sync")

    def _deliveries(self):
        while True:
            yield self._chance.expovariate(1 / 4)
            self._chance.choice(list(self._cluster.sites.values())).sgpu("admin", "flush", "--timeout=3", status=None)

    def _hurry_requeued_jobs(self):
        """Slurm would let them wait for two minutes, or for an admin after a failed launch."""
        while True:
            yield self._chance.uniform(1, 4)
            for line in self._cluster.run("squeue", "-hr", "-tPD", "-o", "%i %r").splitlines():
                job_id, reason = line.split(maxsplit=1)
                if reason == "BeginTime":
                    self._cluster.run("scontrol", "update", f"job={job_id}", "StartTime=now", check=False)
                elif "held" in reason.lower():
                    self._cluster.run("scontrol", "release", job_id, check=False)
            for line in self._cluster.run("squeue", "-hr", "-tR", "-o", "%i %M").splitlines():
                job_id, used = line.split()
                if int(used.split(":")[0]) >= 2:  # Slurm lost its launch when a node failed, and would wait for ever
                    self._cluster.run("scancel", job_id, check=False)
            if self._is_stuck():
                self._cluster.run("scontrol", "reconfigure")
            for node in self._cluster.nodes_in("drain"):
                self._cluster.run("scontrol", "update", f"node={node}", "state=resume", check=False)

    def _is_stuck(self):
        """Slurm can go on counting the cores and GPUs of a job that lost a node, and then jobs wait for ever."""
        reasons = self._cluster.run("squeue", "-h", "-o", "%T %r").splitlines()
        is_stuck = "PENDING Resources" in reasons and all(line.startswith("PENDING") for line in reasons)
        self._times_stuck = self._times_stuck + 1 if is_stuck else 0
        return self._times_stuck % 5 == 4

    def _sql(self, query):
        with contextlib.closing(sqlite3.connect(self._cluster.folder / "sgpu.db", timeout=60)) as database:
            database.row_factory = sqlite3.Row
            return database.execute(query).fetchall()


_STORED = "SELECT run_id, job_id, state, started_at AS start, ended_at AS end, gpu_hours FROM sgpu_jobs"


def test_random_lives_agree_with_slurm(cluster, cli, monkeypatch, request):
    for name, value in (cluster.environment | {"SGPU_CONFIG": str(cluster.sites["mixed"].config)}).items():
        monkeypatch.setenv(name, value)
    oracle, wanted = (
        Oracle(cluster, cli, request.config.getoption("--oracle-seed")),
        request.config.getoption("--oracle-jobs"),
    )
    truth, disagreements = [], []
    while (jobs := sum(run.state not in ("REQUEUED", "PREEMPTED", "NODE_FAIL") for run in truth)) < wanted:
        oracle.live(min(_LIVES_IN_A_ROUND, max(14, (wanted - jobs) // 2)))
        if found := [each for each in oracle.check() if each not in disagreements]:
            print(oracle.with_evidence(found))  # and go on, since a long run is costly to repeat
            disagreements += found
        truth = judge.true_runs(cluster)
        print(f"{len(truth)} runs, {len(disagreements)} disagreements")
    states = {state: sum(run.state == state for run in truth) for state in sorted({run.state for run in truth})}
    print(f"\nSlurm {cluster.version}: {jobs} jobs, {len(truth)} runs, {sum(run.is_resized for run in truth)} resized,")
    print(f"{len(cluster.opened())} tries of the cards, {states}, from {dict(oracle.lives.lived)}")
    assert not disagreements
    clocks = next(
        check for check in cli("admin", "doctor", "--json", status=None).json["checks"] if check["name"] == "clocks"
    )
    assert "fast is 4" in clocks["message"] and "mixed" not in clocks["message"]
