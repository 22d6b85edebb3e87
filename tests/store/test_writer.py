"""Every write can be repeated, in any order, on each of the three databases."""

import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import permutations

import pytest

from slurm_gpustats.accounting.credit import credit_record
from slurm_gpustats.gpu.simulated import Load
from slurm_gpustats.job_views.fields.job_json import detailed_job_json, job_json
from slurm_gpustats.model.filters import JobRef
from slurm_gpustats.model.metrics import UTIL
from slurm_gpustats.model.runs import Usage
from slurm_gpustats.settings.site import Settings
from slurm_gpustats.store.writer import Writer
from support.gpus import GIB, h100
from support.measuring import START, accounted, lone_epilog, node_record


def shapes(store, **where):
    return [([node_run.node for node_run in run.node_runs], run.summary.mean(UTIL)) for run in store.runs(**where)]


def test_every_figure_comes_back(store, bench):
    gpus = bench.record([h100("GPU-a", util=[(70, 0), (30, 77)], memory=3 * GIB, xids=[(5, 31, 2)])], 600)
    record = node_record(comment="Ünï 🙂 '; DROP TABLE runs; -- \\ %s", slurm_start=START)._replace(gpus=gpus)
    store.deliver(record)
    [run], [listed] = store.runs(), store.listed()
    expected = credit_record(record._replace(run_id=run.run_id))
    assert (detailed_job_json(run, []), job_json(listed)) == (detailed_job_json(expected, []), job_json(expected))
    assert run.gpus[0].timeline == gpus[0].timeline


def test_a_later_record_replaces_an_earlier_and_never_the_reverse(store):
    running, finished = node_record(seconds=60, ending=None), node_record(seconds=600)
    assert store.deliver(running, running, finished, running, finished) == [True, False, True, False, False]
    assert [run.elapsed for run in store.runs()] == [600]
    assert [store.count(table) for table in ("runs", "run_nodes", "gpus", "timelines", "run_days")] == [1] * 5


@pytest.mark.parametrize("slurm_start", [None, START], ids=["22.05", "with a start time"])
def test_two_nodes_and_sync_in_any_order(store, slurm_start):
    for job_id, order in enumerate(permutations(range(4)), 1):
        info = {"node_count": 2, "slurm_start": slurm_start}
        steps = [
            (store.deliver, node_record(job_id, "n1", START + 0.4, 60, (100,), ending=None, **info)),
            (store.deliver, node_record(job_id, "n1", START + 0.4, 600, (100,), **info)),
            (store.deliver, node_record(job_id, "n2", START + 0.7, 600, (0,), **info)),
            (store.sync, accounted(job_id, gpus=2, node_list="n[1-2]")),
        ]
        for position in order:
            steps[position][0](steps[position][1])
    assert shapes(store) == [(["n1", "n2"], 50)] * 24
    assert {(run.info.name, run.usage.allocated, run.gpu_count) for run in store.listed()} == {("train", 1200, 2)}


def test_nodes_deliver_one_run_at_the_same_instant(store):
    together = threading.Barrier(4)

    def deliver(node):
        for job_id in range(1, 9):
            record = node_record(job_id, node, node_count=3)
            together.wait(60)
            store.deliver(record)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(deliver, ("n1", "n2", "n3", "n1")))
    assert shapes(store) == [(["n1", "n2", "n3"], 50)] * 8
    assert {run.gpu_count for run in store.listed()} == {3}


def test_batches_that_cross_do_not_deadlock(store):
    def deliver(node):
        records = [node_record(job_id, node, node_count=2) for job_id in range(1, 17)]
        with store.database.connect() as connection:
            return Writer(connection, Settings(timezone="UTC")).deliver(
                *(records[::-1] if node == "n1" else records * 2)
            )

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(deliver, ("n1", "n2"))) == [16, 16]
    assert shapes(store) == [(["n1", "n2"], 50)] * 16


def test_a_large_jobs_sums_are_whole_at_its_end(store):
    nodes = [f"n{number}" for number in range(16)]
    store.deliver(*(node_record(node=node, seconds=60, ending=None, node_count=16) for node in nodes))
    store.deliver(*(node_record(node=node, node_count=16) for node in nodes))
    assert [(run.gpu_count, run.usage.measured) for run in store.listed()] == [(16, 9600)]


@pytest.mark.parametrize("later", [601, 86400 * 400])
def test_a_job_id_used_again(store, later):
    store.deliver(node_record(loads=(90,)), node_record(start=START + later, loads=(10,)))
    assert shapes(store) == [(["n1"], 90), (["n1"], 10)]
    store.sync(accounted(name="first"), accounted(start=START + later, name="second"))
    assert [(run.info.name, run.summary.mean(UTIL)) for run in store.runs()] == [("first", 90), ("second", 10)]


def test_clusters_and_users_keep_equal_ids_apart(store):
    store.deliver(node_record(), node_record(cluster="other"), node_record(node="n2", uid=5, node_count=2))
    assert len(store.runs()) == 3
    assert len(store.runs(clusters=["other"])) == 1


def test_a_lone_epilog_joins_its_run_by_time(store):
    for job_id, order in enumerate(permutations(range(4)), 1):
        records = [
            node_record(job_id, loads=(90,), node_count=2),
            lone_epilog(job_id, restart_count=1, node_count=2),
            node_record(job_id, start=START + 800, loads=(10,), restart_count=1, node_count=2),
            lone_epilog(job_id, at=START + 1400, restart_count=1, node_count=2),
        ]
        store.deliver(*(records[position] for position in order))
        assert shapes(store, refs=[JobRef(job_id)]) == [(["n1", "n2"], 90), (["n1", "n2"], 10)], order
        assert [run.info.restart_count for run in store.runs(refs=[JobRef(job_id)])] == [0, 1]


def test_sync_records_a_gpu_job_that_no_node_reported(store):
    assert (store.sync(accounted(gpus=2)), store.sync(accounted(gpus=2))) == (1, 0)
    assert store.sync(accounted(8, alloc_tres="cpu=4")) == 0
    [run] = store.listed()
    assert (run.source, run.usage, run.summary.idle) == ("slurm", Usage(allocated=1200), None)


def test_sync_closes_a_run_whose_node_died(store):
    store.deliver(node_record(seconds=300, loads=(0,), ending=None))
    store.sync(accounted(state="NODE_FAIL"))
    [run] = store.listed()
    assert (run.end, run.usage.allocated, run.usage.idle) == (START + 600, 600, 300)
    assert run.summary.interruption.code == "node_silent"


def test_suspended_time_is_neither_idle_nor_allocated(store):
    store.deliver(node_record(loads=([Load(200, 90, 8), Load(200, 0, 8), Load(200, 90, 8)],)))
    store.sync(accounted(suspended_seconds=200.0))
    [run] = store.listed()
    assert (run.usage, run.summary.mean(UTIL)) == (pytest.approx(Usage(400, 400, 360, 0, 400)), pytest.approx(90))


def test_sync_settles_shards(store):
    for job_id, tres in ((1, "gres/shard=2"), (2, "gres/gpu=1")):
        record = node_record(job_id)
        store.deliver(record._replace(gpus=[record.gpus[0]._replace(shards=8, shared=None)]))
        store.sync(accounted(job_id, alloc_tres=tres))
    assert [(run.usage.allocated, run.usage.busy) for run in store.listed()] == [(150, 0), (600, 300)]
    assert sorted(store.sql("SELECT shared, gpu_util_percent_mean FROM sgpu_gpus")) == [(False, 50), (True, None)]


def test_a_node_whose_clock_is_off_still_joins_its_run(store):
    store.deliver(
        *(node_record(7, f"n{n}", START + off, node_count=2, slurm_start=START) for n, off in ((1, 0), (2, 9000)))
    )
    store.sync(accounted(gpus=2))
    assert [(run.elapsed, run.gpu_count, run.summary.coverage) for run in store.listed()] == [(600, 2, 1)]
