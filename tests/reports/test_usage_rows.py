"""Hours, trends and costs in the reports on users and accounts."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from slurm_gpustats.model.queries import UsageRow
from slurm_gpustats.model.runs import Usage
from slurm_gpustats.reports.usage import UsageSums, stored_groupings, usage_figures
from slurm_gpustats.settings.site import RateSettings
from support.records import HOUR, KWH

TREND = ("previous_gpu_hours", "previous_idle_gpu_hours", "gpu_hours_change_percent", "gpu_util_change_points")
COSTS = ("cost", "idle_cost", "energy_cost", "currency", "co2_kg")


def part(*group, hours=10, busy=0, idle=0, kwh=None, jobs=1, jobs_on_model=1):
    """All its hours were measured. `idle` is None where they could not be told into idle and not."""
    usage = Usage(hours * HOUR, hours * HOUR, busy * HOUR, (idle or 0) * HOUR, 0 if idle is None else hours * HOUR)
    return UsageRow(list(group), jobs, jobs_on_model, usage, None if kwh is None else kwh * KWH)


def report(now, before=(), by=("user",), **rates):
    rates = RateSettings(**rates)
    return UsageSums(stored_groupings(by, rates), now, list(before), rates).rows(list(by))


def columns(rows, *names):
    return [tuple(row[name] for name in names) for row in rows]


def costs(*parts, **rates):
    (row,) = report(list(parts), **rates)
    return {key: row[key] for key in COSTS if key in row}


def test_unmeasured_hours_are_in_no_other_figure():
    assert usage_figures(Usage(10 * HOUR, 8 * HOUR, busy=2 * HOUR, idle=3 * HOUR, idle_known=8 * HOUR)) == {
        "gpu_hours": 10,
        "measured_gpu_hours": 8,
        "unmeasured_gpu_hours": 2,
        "idle_gpu_hours": 3,
        "unused_gpu_hours": 6,
        "gpu_util_percent": 25,
    }


def test_what_was_not_measured_is_unknown_rather_than_zero():
    figures = usage_figures(Usage(allocated=HOUR))
    assert columns([figures], "idle_gpu_hours", "unused_gpu_hours", "gpu_util_percent") == [(None, None, None)]


def test_unmeasured_hours_are_never_negative():
    assert usage_figures(Usage(HOUR, HOUR + 0.001))["unmeasured_gpu_hours"] == 0


def test_a_groups_models_add_up_and_its_utilisation_is_weighted_by_hours():
    rows = report([part("u", "A", hours=30, busy=30, kwh=2), part("u", "B", busy=2, idle=4, kwh=3), part("u", "C")])
    assert columns(rows, "user", "gpu_hours", "gpu_util_percent", "idle_gpu_hours", "energy_kwh") == [
        ("u", 50, 64, 4, 5)
    ]


def test_energy_is_unknown_where_no_part_has_any():
    assert columns(report([part("u"), part("v", kwh=0)]), "energy_kwh") == [(None,), (0,)]


def test_a_job_on_two_models_counts_once_for_its_user_and_once_for_each_model():
    parts = [part("u", "A", jobs=3, jobs_on_model=3), part("u", "B", jobs=1, jobs_on_model=2)]
    assert columns(report(parts), "jobs") == [(4,)]
    assert columns(report(parts, by=["user", "model"]), "model", "jobs") == [("A", 3), ("B", 2)]


def test_the_group_with_most_hours_comes_first_and_ties_go_by_name():
    rows = report([part("c"), part("a", hours=1), part("d", hours=20), part("b"), part(None, hours=2)])
    assert [row["user"] for row in rows] == ["d", "b", "c", None, "a"]


def test_the_trend_is_from_the_window_before_to_this_one():
    now = [part("up", hours=30, busy=18), part("down", hours=5, busy=1)]
    before = [part("down", "A", busy=9), part("up", "A", busy=1, idle=3), part("up", "B", busy=4, idle=1)]
    assert columns(report(now, before), *TREND) == [(20, 4, 50, 35), (10, 0, -50, -70)]


def test_a_new_group_has_no_trend_and_one_that_has_gone_has_no_row():
    assert columns(report([part("new")], [part("gone")]), "user", *TREND) == [("new", 0, None, None, None)]


def test_unmeasured_hours_have_no_trend_in_utilisation():
    unmeasured = UsageRow(["u"], 1, 1, Usage(allocated=10 * HOUR), None)
    assert columns(report([unmeasured], [part("u", busy=5)]), *TREND) == [(10, 0, 0, None)]


def test_there_are_no_cost_columns_without_rates():
    assert costs(part("u", kwh=5), currency="EUR") == {}


def test_cost_is_of_allocated_hours_and_idle_cost_of_idle_hours():
    row = UsageRow(["u"], 1, 1, Usage(10 * HOUR, 8 * HOUR, busy=4 * HOUR, idle=3 * HOUR, idle_known=8 * HOUR), None)
    assert costs(row, gpu_hour=2, currency="EUR") == {"cost": 20, "idle_cost": 6, "currency": "EUR"}


def test_each_model_is_charged_at_its_own_price_and_the_rest_at_the_general_one():
    parts = (
        part("u", "NVIDIA A100", idle=2),
        part("u", "NVIDIA H100", hours=4, idle=1),
        part("u", "L4", hours=2, idle=2),
    )
    found = costs(*parts, gpu_hour=0.5, gpu_hour_by_model={"A100": 1.5, "H100": 3})
    assert (found["cost"], found["idle_cost"]) == (15 + 12 + 1, 3 + 3 + 1)


@pytest.mark.parametrize(("model", "price"), [("NVIDIA L40S", 3), ("l40", 2), ("NVIDIA L4", 1), (None, 9)])
def test_the_key_that_names_the_model_sets_the_price(model, price):
    rates = {"gpu_hour": 9, "gpu_hour_by_model": {"l4": 1, "L40S": 3, "L40": 2, "X": 5}}
    assert costs(part("u", model, hours=1), **rates)["cost"] == price


@pytest.mark.parametrize(
    ("model", "price"),
    [
        *((f"NVIDIA {name}", 9) for name in ("A100-PCIE-40GB", "L40S", "GH200 480GB", "A10G")),
        *((name, 4) for name in ("NVIDIA H200", "NVIDIA H200 MIG 1g.18gb", "nvidia_h200")),
        *((name, 5) for name in ("NVIDIA H200 NVL", "nvidia_h200_nvl")),
        *((name, 6) for name in ("NVIDIA GeForce RTX 4090", "rtx4090")),
    ],
)
def test_a_key_is_whole_words_of_the_models_name_and_the_longest_wins(model, price):
    rates = {"gpu_hour": 9, "gpu_hour_by_model": {"A10": 1, "L4": 2, "H200": 4, "H200 NVL": 5, "RTX 4090": 6, "": 7}}
    assert costs(part("u", model, hours=1), **rates)["cost"] == price


def test_prices_follow_the_model_wherever_it_stands_in_the_grouping():
    rows = report([part("A", "u"), part("B", "u")], by=["model", "user"], gpu_hour_by_model={"A": 2, "B": 3})
    assert columns(rows, "model", "cost") == [("A", 20), ("B", 30)]


def test_a_cost_is_unknown_if_one_model_has_no_price():
    found = costs(part("u", "A"), part("u", "B"), gpu_hour_by_model={"A": 2})
    assert (found["cost"], found["idle_cost"]) == (None, None)


def test_free_hours_cost_nothing():
    assert costs(part("u", idle=1), gpu_hour=0) == {"cost": 0, "idle_cost": 0, "currency": ""}


def test_idle_cost_is_unknown_where_idle_hours_are():
    assert costs(part("u", idle=None), gpu_hour=2) == {"cost": 20, "idle_cost": None, "currency": ""}


def test_energy_cost_and_co2_go_by_the_kwh():
    assert costs(part("u", kwh=40), kwh=0.25, currency="EUR") == {"energy_cost": 10, "currency": "EUR"}
    assert costs(part("u", kwh=40), co2_kg_per_kwh=0.5) == {"co2_kg": 20}
    assert costs(part("u"), kwh=0.25, co2_kg_per_kwh=0.5) == {"energy_cost": None, "co2_kg": None, "currency": ""}


@st.composite
def parts_by_user_account_and_model(draw):
    idle, busy, rest, kwh = (draw(st.integers(0, 1000)) for _ in range(4))
    group = [draw(st.sampled_from(names)) for names in ("uv", "ab", "ABC")]
    return part(*group, hours=1 + idle + busy + rest, busy=busy, idle=idle, kwh=kwh)


@settings(max_examples=20)
@given(st.lists(parts_by_user_account_and_model(), min_size=2, max_size=6), st.data())
def test_hours_energy_and_costs_add_up_the_same_in_any_grouping_and_order(parts, data):
    rates = {"gpu_hour": 0.7, "gpu_hour_by_model": {"A": 1.5, "B": 3}, "kwh": 0.3, "co2_kg_per_kwh": 0.4}
    sums = "gpu_hours", "idle_gpu_hours", "unused_gpu_hours", "energy_kwh", "cost", "idle_cost", "energy_cost", "co2_kg"

    def totals(by, parts):
        # As the store gives them: by the report's groups, and then by model.
        positions = [("user", "account", "model").index(name) for name in dict.fromkeys([*by, "model"])]
        rows = report([each._replace(group=[each.group[at] for at in positions]) for each in parts], by=by, **rates)
        return [sum(row[key] for row in rows) for key in sums]

    whole = totals([], parts)
    assert whole[0] == approx(sum(each.usage.allocated for each in parts) / HOUR)
    for by in (["user"], ["model"], ["account", "user"], ["user", "model", "account"]):
        assert totals(by, data.draw(st.permutations(parts))) == approx(whole)
