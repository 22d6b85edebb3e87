"""The SQL views show what `sgpu` credits to a job."""

import pytest

from slurm_gpustats.gpu.simulated import Load
from support.gpus import GIB
from support.measuring import accounted, node_record


def view(store):
    columns = "gpu_util_percent_mean, memory_used_bytes_max, energy_kwh"
    return store.sql(f"SELECT {columns} FROM sgpu_gpus ORDER BY node, slot")


def test_an_empty_gpu_of_a_job_that_ran_on_another_is_unknown(store):
    record = node_record(loads=([Load(600)],))
    store.deliver(record._replace(node_run=record.node_run._replace(stray_gpus=["GPU-other"])))
    assert (store.sql("SELECT gpu_util_percent_mean FROM sgpu_jobs"), view(store)[0][0]) == ([(None,)], None)


def test_suspended_time_is_left_out_once_sync_tells_of_it(store):
    store.deliver(node_record(loads=([Load(200, 90, 8), Load(300, 0, 8), Load(100, 90, 8)],)))
    assert view(store)[0][0] == pytest.approx(45)
    store.sync(accounted(suspended_seconds=300.0))
    assert view(store)[0][0] == pytest.approx(90)


def test_a_card_turns_out_to_be_shared(store):
    store.deliver(node_record(loads=([Load(600, 50, 8, watts=300)],)))
    assert view(store) == [pytest.approx((50, 8 * GIB, 0.05))]
    store.sync(accounted(alloc_tres="gres/shard=1"))
    assert (view(store), store.sql("SELECT shared FROM sgpu_gpus")) == ([(None, 8 * GIB, None)], [(True,)])


def test_each_gpu_of_each_node_has_its_own_figures(store):
    for node, loads in (("n2", (30, 40)), ("n1", (10, 20))):
        store.deliver(node_record(node=node, loads=loads, node_count=2))
    store.sync(accounted(gpus=5, node_list="n[1-3]"))  # the fifth was never reported
    assert [row[0] for row in view(store)] == [10, 20, 30, 40]
