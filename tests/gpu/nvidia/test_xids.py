from collections import Counter

from slurm_gpustats.model.metrics import XIDS
from support.gpus import a100, h100, with_slices
from support.measuring import SETTINGS, START, finding_codes, job_from


def test_events_give_a_count_and_times(bench):
    job = bench.job([a100("GPU-a", xids=[(-5, 48, 1), (10, 31, 2), (50, 31, 1), (20, 13, 1)])], 60)
    assert {code: count.times for code, count in job.summary.xids.items()} == {"31": 3, "13": 1}
    assert 10 <= job.summary.xids["31"].first - START <= 11
    assert 50 <= job.summary.xids["31"].last - START <= 56  # the next poll


def test_a_flood_costs_no_more_space_than_one(bench):
    [one], [flood] = (bench.record([a100("GPU-a", xids=[(1, 31, count)])], 60) for count in (1, 100_000))
    assert flood.figures.xids["31"].times == 100_000
    assert len(repr(flood)) <= len(repr(one)) + 20


def test_a_slice_is_not_blamed_for_its_neighbour(bench):
    card = with_slices(h100("GPU-a", xids=[(1, 31, 1, 1), (2, 79, 1)]), ("MIG-a", 1, 10, {}), ("MIG-b", 1, 10, {}))
    assert [sorted(gpu.figures.xids) for gpu in bench.record([card], 10)] == [["31", "79"], ["79"]]


def test_an_xid_without_an_instance_is_shown_but_blames_no_slice(bench):
    def blamed(xid):
        halves = [{"gpu_instance": 1, "compute_instance": number, "instance_slices": 2} for number in (0, 1)]
        slices = [("MIG-a", 1, 20, halves[0]), ("MIG-b", 1, 20, halves[1]), ("MIG-c", 1, 10, {"gpu_instance": 7})]
        recorded = bench.record([with_slices(h100("GPU-a", xids=[xid]), *slices)], 10)
        jobs = [job_from([gpu], 10) for gpu in recorded]
        shown = [bool(job.summary.xids) for job in jobs]
        return shown, ["application_fault" in finding_codes(job) for job in jobs]

    assert blamed((1, 31, 1)) == ([True] * 3, [False] * 3)
    assert blamed((1, 31, 1, 7)) == ([False, False, True],) * 2
    assert blamed((1, 31, 1, 1)) == ([True, True, False], [False] * 3)
    assert blamed((1, 31, 1, 1, 1)) == ([False, True, False],) * 2


def test_the_kernel_log_adds_what_nvml_misses(bench, tmp_path):
    log = tmp_path / "kmsg"
    log.write_text("4,1,1,-;NVRM: Xid (PCI:0000:3a:00): 48, before the job\n")
    driver, _ = bench.open([a100("GPU-a", xids=[(0, 31, 1)]), a100("GPU-b")])
    probes = driver.card(0).probes(SETTINGS.sampler._replace(kernel_log=str(log)))
    [probe] = [probe for probe in probes if probe.keys == (XIDS,)]
    with log.open("a") as file:
        file.write("4,2,2,-;NVRM: Xid (PCI:0000:3a:00): 31, pid=5, name=python, Ch 00000008\n")
        file.write("4,3,3,-;NVRM: Xid (PCI:0000:3a:00): 79, pid='<unknown>', GPU has fallen off the bus.\n")
        file.write("4,4,4,-;NVRM: Xid (PCI:0000:3b:00): 119, another card's\n")
    assert sum((Counter(probe.read(at)[0].counts) for at in (1, 2)), Counter()) == {31: 1, 79: 1}


def test_unwatched_is_not_none(bench):
    settings = SETTINGS._replace(sampler=SETTINGS.sampler._replace(kernel_log="/nonexistent"))
    assert bench.gpu(a100("GPU-a"), 5, settings=settings)["xids"] == {}
    blind = bench.gpu(a100("GPU-a", events=None), 5, settings=settings)
    assert (blind["xids"], blind["unavailable"]["xids"]["code"]) == (None, "not_supported")
