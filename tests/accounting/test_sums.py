"""Properties of the sums: they do not depend on how a run is split or ordered, and stay within its allocation."""

from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from slurm_gpustats.accounting.summary import summarise, summarise_hosts
from slurm_gpustats.accounting.usage import add_usage, usage_by_day
from slurm_gpustats.model.calendar import Calendar
from slurm_gpustats.model.figures import Idle
from slurm_gpustats.model.metrics import ENCODER, ENERGY, MEMORY, MEMORY_TOTAL
from slurm_gpustats.model.node_record import DaySums, Host
from support.records import DAY, START, credited, gauge, gpu, mig_slice, shard, xids

few = settings(max_examples=20)
percents = st.integers(0, 100)
KINDS = {
    "card": gpu,
    "slice": lambda *reading, **fields: mig_slice(3 / 7, *reading, **fields),
    "shard": shard,
    "blind slice": lambda _, seconds, **fields: mig_slice(1 / 7, **fields | {"idle": None, "empty_seconds": seconds}),
}


@st.composite
def gpus_of_a_run(draw, seconds):
    """A GPU as a sampler could have recorded it: for part of the run, or for a rounding's length more than all."""
    measured = draw(st.just(seconds + 2) | st.integers(1, seconds))
    idle_share, load, joules = draw(percents) / 100, draw(percents), draw(st.integers(0, 10**9))
    util, idle = load * (1 - idle_share), measured * idle_share
    days = {
        day: DaySums(part, part * util / 100, part * idle_share, joules * part / measured)
        for day, part in Calendar("UTC").split(START, START + measured)
    }
    return KINDS[draw(st.sampled_from(list(KINDS)))](
        util,
        measured,
        node=draw(st.sampled_from(["n1", "n2", "n3"])),
        model=draw(st.sampled_from(["A100", "H100", None])),
        gauges={ENCODER: gauge(draw(percents) * (1 - idle_share), measured), MEMORY: gauge(load, measured, max=load)},
        numbers={ENERGY: joules, MEMORY_TOTAL: 100 + load},
        idle=Idle(middle=idle),
        xids=xids(*[31] * (load % 3)),
        histogram={"0": idle, str(load or 1): measured - idle},
        days=days,
    )


@st.composite
def runs(draw):
    seconds = draw(st.integers(1, 100) | st.integers(DAY, 3 * DAY))
    gpus = draw(st.lists(gpus_of_a_run(seconds), min_size=2, max_size=4))
    return {"gpus": gpus, "seconds": seconds, "suspended_seconds": seconds * draw(st.sampled_from([0, 0.25]))}


def energy(run):
    return run.summary.numbers.get(ENERGY, 0)


@few
@given(runs(), st.sampled_from(["UTC", "America/New_York", "Asia/Kolkata"]))
def test_the_days_and_models_add_up_to_the_run(parts, zone):
    run = credited(**parts)
    rows = usage_by_day(run, Calendar(zone))
    assert add_usage([row.usage for row in rows]) == approx(run.usage)
    assert sum(row.energy_joules or 0 for row in rows) == approx(energy(run))


@few
@given(runs())
def test_the_nodes_and_the_gpus_each_add_up_to_the_run(parts):
    run, gpus = credited(**parts), parts["gpus"]
    by_node = [[each for each in gpus if each.node == node] for node in {each.node for each in gpus}]
    for split in (by_node, [[each] for each in gpus]):
        pieces = [credited(**parts | {"gpus": piece}) for piece in split]
        assert add_usage([piece.usage for piece in pieces]) == approx(run.usage)
        assert sum(map(energy, pieces)) == approx(energy(run))


@few
@given(runs())
def test_the_parts_never_exceed_the_allocation(parts):
    run = credited(**parts)
    usage, slack = run.usage, 1e-6
    assert usage.allocated == approx(run.elapsed * sum(each.share for each in parts["gpus"]))
    assert min(usage) >= 0
    assert usage.busy + usage.video + usage.idle <= usage.measured + slack
    assert usage.idle - slack <= usage.idle_known <= usage.measured <= usage.allocated + slack
    assert 0 <= run.summary.coverage <= 1


@few
@given(runs(), st.data())
def test_a_summary_does_not_depend_on_the_order_of_its_gpus(parts, data):
    run = credited(**parts)
    shuffled = credited(**parts | {"gpus": data.draw(st.permutations(parts["gpus"]))})
    one, other = run.summary, summarise(shuffled.gpus)
    assert shuffled.usage == approx(run.usage)
    assert other.gauges == {key: approx(each) for key, each in one.gauges.items()}
    assert (other.numbers, other.idle, other.coverage) == (approx(one.numbers), approx(one.idle), approx(one.coverage))
    assert (other.xids, set(other.unavailable)) == (one.xids, set(one.unavailable))


@few
@given(st.lists(st.tuples(*[st.integers(1, 1000)] * 4).map(lambda fields: Host(*fields)), min_size=3, max_size=4))
def test_hosts_sum_up_the_same_in_any_grouping_and_order(hosts):
    assert summarise_hosts([summarise_hosts(hosts[2:]), summarise_hosts(hosts[:2])]) == summarise_hosts(hosts)
