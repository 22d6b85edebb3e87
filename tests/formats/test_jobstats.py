import base64
import gzip
import json

import pytest

from slurm_gpustats.accounting.credit import credit_record
from slurm_gpustats.errors import InputError
from slurm_gpustats.formats.jobstats import comment_for, decode_comment, node_records
from slurm_gpustats.model.metrics import MEMORY, UTIL
from slurm_gpustats.model.node_record import Host
from support import judging
from support.measuring import accounted, node_record

NODE = {"gpu_utilization": {"0": 0, "2": 80}, "gpu_used_memory": {"0": 5, "2": 6, "10": 7}}


def comment(content):
    return "JS1:" + base64.b64encode(gzip.compress(content)).decode()


def history(nodes):
    return node_records(comment(json.dumps({"gpus": True, "nodes": nodes}).encode()), accounted(gpus=3))


def test_what_a_record_lacks_is_unknown():
    job = credit_record(*history({"n1": NODE, "n2": {"cpus": 4}}))
    figures = [(gpu.slot, gpu.figures.mean(UTIL), gpu.figures.peak(MEMORY), gpu.figures.idle) for gpu in job.gpus]
    assert figures == [("0", 0, 5, (600, 0, 0, 0)), ("2", 80, 6, None), ("10", None, 7, None)]
    assert (job.summary.mean(UTIL), job.summary.mean(MEMORY), job.usage.measured) == (40, None, 1200)


@pytest.mark.parametrize("text", [None, "", "an admin's note", "JS1:Short", "JS1:None"])
def test_comments_without_figures(text):
    assert node_records(text, accounted()) == []


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (comment(b'{"nodes": {}}')[:-12], "damaged"),
        (comment(b'{"nodes": {"n1": 5}}'), "damaged"),
        (comment(b"[" * 100_000), "damaged"),
        (comment(b'{"nodes": {}}').lower(), "lower case"),
        (comment(b" " * (2**24 + 1)), "16 MiB"),
    ],
    ids=["cut short", "wrong shape", "deep", "lower case", "too large"],
)
def test_refusals(text, words):
    with pytest.raises(InputError, match=words):
        node_records(text, accounted())


@pytest.mark.parametrize("ours_first", [True, False])
def test_our_own_figures_win(store, ours_first):
    store.sync(accounted(gpus=3))
    records = [node_record(loads=(33, 33, 33)), *history({"n1": NODE})]
    store.deliver(*records[:: 1 if ours_first else -1])
    assert [(run.source, run.summary.mean(UTIL)) for run in store.runs()] == [("hook", 33)]


def test_what_we_write_reads_back_and_is_never_0_for_unknown():
    def written(*gpus, **more):
        return comment_for(judging.job(*gpus, **more), 80)

    sized = {"memory_used_bytes": 2**30, "memory_total_bytes": 2**33}
    node = decode_comment(written(judging.gpu(55.54, **sized), judging.gpu(0.01, **sized)))["nodes"]["n1"]
    assert (node["gpu_utilization"], node["gpu_used_memory"]["0"], "cpus" in node) == (
        {"0": 55.5, "1": 0.1},
        2**30,
        False,
    )
    for unknown in (
        judging.unmeasured(),
        judging.gpu(),
        judging.gpu(shared=True, **sized),
        judging.gpu(90, 600, **sized),
    ):
        assert written(judging.gpu(**sized), unknown) == "JS1:None"


def test_used_memory_is_without_the_file_cache():
    card = judging.gpu(memory_used_bytes=2**30, memory_total_bytes=2**33)
    run = judging.job(card, hosts={"n1": Host(4, 30, 3600, 900, 4000, memory_needed_bytes=100)})
    assert decode_comment(comment_for(run, 80))["nodes"]["n1"]["used_memory"] == 100
