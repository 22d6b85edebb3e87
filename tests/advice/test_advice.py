"""The request for next time, for runs that are built from their figures. The real sbatch is in tests/cluster."""

import shlex

import pytest

from slurm_gpustats.advice import advise
from slurm_gpustats.advice.draft import Basis
from slurm_gpustats.advice.like_runs import like_runs
from slurm_gpustats.model.cards import Card
from slurm_gpustats.model.job_info import SlurmStep
from slurm_gpustats.model.node_record import Host, Process
from slurm_gpustats.model.request import Request, directive
from slurm_gpustats.settings.site import FindingSettings
from slurm_gpustats.slurm import hardware
from support.judging import GIB, HOUR, decided, gpu, job, unused

A100 = {"model": "NVIDIA A100-SXM4-80GB", "memory_total_bytes": 80 * GIB, "power_limit_watts": 400}
CARDS = [
    Card("GPU-a", "n1", "test", model=A100["model"], memory_bytes=80 * GIB),
    Card("GPU-l", "n9", "test", model="NVIDIA L4", memory_bytes=24 * GIB),
]


def node(name, gres, partitions="gpu", cores=64):
    return f"NodeName={name} CPUTot={cores} Gres={gres} RealMemory=257024 MemSpecLimit=1024 Partitions={partitions}"


@pytest.fixture(autouse=True)
def slurm(monkeypatch):
    """The lines that Slurm's commands print, by what they are asked to show."""
    said = {"node": [node("n1", "gpu:a100:4(S:0-1)"), node("n9", "gpu:l4:4")], "qos": [], "association": []}
    said["partition"] = ["PartitionName=gpu AllowGroups=ALL MaxTime=3-00:00:00 PreemptMode=OFF State=UP"]
    monkeypatch.setattr(hardware, "run_slurm", lambda words, _: "\n".join(said[words[words.index("show") + 1]]))
    return said


def busy(util=90, seconds=HOUR, gib=66, watts=350, **more):
    return gpu(util, seconds, **A100 | {"memory_used_bytes": gib * GIB, "power_watts": watts} | more)


def ran(*gpus, cores=(8, 7), gib=(64, 40), hours=3, seconds=HOUR, **info):
    """`cores` and `gib` are what each node had, and what it used."""
    gpus = gpus or [busy(seconds=seconds)]
    nodes = sorted({each.node for each in gpus})
    host = Host(cores[0], cores[1] and cores[1] * seconds, seconds, gib[1] and gib[1] * GIB)
    tres = f"cpu={cores[0] * len(nodes)},mem={gib[0] * len(nodes)}G,gres/gpu={len(gpus)}"
    usual = {"alloc_tres": tres, "time_limit_seconds": hours * HOUR, "partition": "gpu", "user": "u", "account": "a"}
    usual |= {"node_count": len(nodes), "node_list": ",".join(nodes)}
    return job(*gpus, seconds=seconds, hosts=dict.fromkeys(nodes, host), **usual | info)


def advised(run, *others, is_local=True, **more):
    settings = FindingSettings()
    like = like_runs(run, [other._replace(run_id=f"r{index}") for index, other in enumerate(others)], settings)
    return advise(Basis(run, decided(run, CARDS), like, settings, hardware.Hardware(is_local), lambda: CARDS, **more))


def asked(*runs, **more):
    return dict(option[2:].split("=", 1) for option in advised(*runs, **more).request.options())


def test_a_request_that_fits_stays_whole_and_as_it_is():
    advice = advised(ran(qos="long", features="ib&big"))
    assert (advice.is_change, advice.runs, any(advice.savings)) == (False, 1, False)
    assert directive(advice.request.options()) == (
        "#SBATCH --nodes=1 --gres=gpu:a100:1 --ntasks=1 --cpus-per-task=8 --mem=64G --time=03:00:00 --partition=gpu "
        "--account=a --qos=long --constraint='ib&big'"
    )


def test_what_users_chose_stays_one_word():
    options = Request(1, 1, account="it's $(a) b").options()
    assert shlex.split(directive(options))[1:] == options


def test_a_job_that_used_almost_nothing_asks_for_less():
    run = ran(cores=(32, 0.1), gib=(20, 0.1), hours=48, seconds=180)
    assert [asked(run)[key] for key in ("cpus-per-task", "mem", "time")] == ["1", "512M", "00:15:00"]
    assert advised(run).savings == pytest.approx((0, 31 / 20, 19.5 / 20, 48 * HOUR - 900))


def test_more_runs_allow_less_caution_and_the_largest_counts():
    run, larger = ran(gib=(200, 20), hours=48), ran(gib=(200, 50))
    assert [asked(run, *[run] * count)["mem"] for count in (0, 4, 19)] == ["41G", "27G", "25G"]
    assert [asked(run, *[run] * count)["time"] for count in (0, 4)] == ["03:15:00", "01:45:00"]
    assert int(asked(run, larger, *[run] * 9)["mem"][:-1]) > 60


@pytest.mark.parametrize(
    "info",
    [
        *({"state": state} for state in ("FAILED", "CANCELLED", "NODE_FAIL", "PREEMPTED")),
        {"restart_count": 1},
        {"steps": [SlurmStep("0", state="FAILED")]},
        {"interactive": True},
        {"running": True},
        {"seconds": 20},
    ],
    ids=str,
)
def test_a_run_that_does_not_show_its_needs_lowers_nothing(info):
    advice = advised(ran(cores=(32, 1), gib=(200, 1), hours=48, **info))
    assert (advice.is_change, len(advice.reasons)) == (False, 1)


def test_what_was_not_measured_is_not_lowered():
    options = asked(ran(cores=(32, None), gib=(200, None), hours=48))
    assert [options[key] for key in ("cpus-per-task", "mem", "time")] == ["32", "200G", "03:15:00"]


def test_tasks_that_have_not_ended_keep_the_limits():
    assert not advised(ran(cores=(32, 1), gib=(200, 1), hours=48), has_unseen_tasks=True).is_change


@pytest.mark.parametrize("info", [{"state": "OUT_OF_MEMORY"}, {"steps": [SlurmStep("0", state="OUT_OF_MEMORY")]}])
def test_memory_that_ran_out_is_doubled_and_nothing_is_lowered(info):
    options = asked(ran(busy(), unused(**A100), cores=(32, 1), hours=48, **info))
    assert [options[key] for key in ("gres", "cpus-per-task", "mem", "time")] == [
        "gpu:a100:2",
        "32",
        "128G",
        "2-00:00:00",
    ]


def test_a_raise_stops_at_what_the_node_and_the_limits_allow(slurm):
    assert asked(ran(gib=(200, 200), state="OUT_OF_MEMORY"))["mem"] == "250G"
    assert not advised(ran(gib=(250, 250), state="OUT_OF_MEMORY")).is_change
    assert [asked(ran(hours=hours, state="TIMEOUT"))["time"] for hours in (1, 48)] == ["02:00:00", "3-00:00:00"]
    slurm["qos"] = ["01:30:00"]
    assert asked(ran(hours=1, state="TIMEOUT", qos="short"))["time"] == "01:30:00"
    slurm["association"] = ["other|00:10:00", "|01:00:00"]
    assert "Use checkpoints" in advised(ran(hours=1, state="TIMEOUT")).reasons[0]


def test_what_a_like_run_ran_out_of_is_not_lowered():
    small = ran(gib=(64, 2), hours=48)
    assert asked(small, ran(state="OUT_OF_MEMORY"))["mem"] == "64G"
    assert asked(small, ran(hours=24, state="TIMEOUT"))["time"] == "2-00:00:00"


def test_a_hung_job_gets_no_more_time_and_no_smaller_gpu():
    hung = busy(100, gib=2, watts=90, longest_low_power_busy_seconds=3500, low_power_busy_seconds=3500)
    advice = advised(ran(hung, cores=(8, 1), hours=1, state="TIMEOUT"))
    assert (advice.is_change, advice.reasons) == (False, ["The request is as it was, since it may have hung."])


def test_cores_are_doubled_for_a_job_that_they_hold_back_and_kept_for_one_that_may_need_them():
    assert asked(ran(busy(20), cores=(2, 2)))["cpus-per-task"] == "4"
    assert asked(ran(busy(20), cores=(12, 12)))["cpus-per-task"] == "16"  # one GPU's share of the node
    assert asked(ran(busy(20), cores=(16, 1)))["cpus-per-task"] == "16"


def test_unused_gpus_go_with_their_nodes_and_tasks():
    idle = [unused(**A100, node=name) for name in ("n1", "n2", "n2")]
    advice = advised(ran(busy(), *idle, task_count=4))
    assert advice.request.options()[:4] == ["--nodes=1", "--gres=gpu:a100:1", "--ntasks=1", "--cpus-per-task=8"]
    assert advice.savings.gpu_hours == 3


def test_tasks_that_crowded_onto_one_gpu_stay():
    crowded = busy(processes=[Process(pid, "python", GIB, 0, HOUR) for pid in range(4)])
    assert asked(ran(crowded, *[unused(**A100)] * 3, task_count=4))["ntasks-per-node"] == "4"


def test_gpus_stay_if_a_like_run_used_them():
    assert asked(ran(busy(), unused(**A100)), ran(busy(), busy()))["gres"] == "gpu:a100:2"


def test_the_type_is_told_from_the_model_or_the_slot(slurm):
    slurm["node"][0] = node("n1", "gpu:a10:2,gpu:a100:2")
    assert asked(ran())["gres"] == "gpu:a100:1"
    slurm["node"][0] = node("n1", "gpu:big:1,gpu:small:3")
    assert asked(ran())["gres"] == "gpu:big:1"


def test_without_types_the_small_cards_are_excluded(slurm):
    slurm["node"] = [node("n1", "gpu:4"), node("n9", "gpu:4")]
    options = asked(ran(busy(), unused(**A100)))
    assert (options["gres"], options["exclude"]) == ("gpu:1", "n9")


@pytest.mark.parametrize(("constraint", "excluded"), [("ib", "n9"), ("ib|big", "n9"), ("ib&big", None)])
def test_a_constraint_that_small_cards_meet_does_not_keep_the_job_off_them(slurm, constraint, excluded):
    slurm["node"] = [node("n1", "gpu:4") + " AvailableFeatures=ib,big", node("n9", "gpu:4") + " AvailableFeatures=ib"]
    assert asked(ran(busy(), unused(**A100), features=constraint)).get("exclude") == excluded


def test_a_job_on_mixed_cards_is_kept_off_those_that_are_too_small_for_its_largest_peak(slurm):
    slurm["node"][0] = node("n1", "gpu:l4:2,gpu:a100:2")
    small = busy(gib=15, model="NVIDIA L4", memory_total_bytes=24 * GIB)
    assert asked(ran(small, busy(), unused(**A100)))["exclude"] == "n9"


def test_what_the_srun_lines_ask_for_themselves_is_not_taken_from_them():
    run = ran(busy(), unused(**A100), cores=(32, 1), gib=(200, 1), task_count=2, step_requests="tasks cores memory")
    assert [asked(run)[key] for key in ("ntasks-per-node", "cpus-per-task", "mem")] == ["2", "16", "200G"]


def test_nothing_is_offered_for_pasting_if_the_type_cannot_be_kept():
    run = ran(busy(), unused(**A100))
    assert not advised(run, is_local=False).is_change
    typed = run._replace(info=run.info._replace(alloc_tres="cpu=8,gres/gpu:a100=2"))
    assert asked(typed, is_local=False)["gres"] == "gpu:a100:1"


LIGHT = {"util": 75, "gib": 6, "watts": 120}


def test_a_smaller_gpu_comes_with_more_time():
    options = asked(ran(busy(**LIGHT), hours=2))
    assert (options["gres"], options["time"]) == ("gpu:l4:1", "03:45:00")


def test_a_smaller_gpu_must_suit_every_like_run_and_have_the_cores(slurm):
    light = ran(busy(**LIGHT))
    assert asked(light, ran(busy(**LIGHT | {"gib": 30})))["gres"] == "gpu:a100:1"
    slurm["node"][1] = node("n9", "gpu:l4:4", cores=4)
    assert asked(light)["gres"] == "gpu:a100:1"


@pytest.mark.parametrize(
    ("fields", "is_open"),
    [
        ("AllowAccounts=a,b", True),
        *((closed, False) for closed in ("AllowAccounts=b", "DenyAccounts=a", "AllowGroups=lab", "State=DOWN")),
        ("MaxTime=01:00:00", False),
        ("PreemptMode=CANCEL", False),
    ],
)
def test_another_partition_is_named_only_if_it_is_sure_to_take_the_job(slurm, fields, is_open):
    slurm["node"][1] = node("n9", "gpu:l4:4", "small")
    slurm["partition"].append(f"PartitionName=small {fields} PreemptMode=OFF")
    assert asked(ran(busy(**LIGHT)))["partition"] == ("small" if is_open else "gpu")


def test_a_partition_that_slurm_keeps_private_is_not_named(slurm):
    slurm["node"][1], slurm["partition"] = node("n9", "gpu:l4:4", "small"), []
    assert asked(ran(busy(**LIGHT)))["partition"] == "gpu"


def test_a_partition_of_whole_nodes_changes_only_the_time(slurm):
    slurm["partition"] = ["PartitionName=gpu OverSubscribe=EXCLUSIVE"]
    advice = advised(ran(busy(), unused(**A100), cores=(64, 1), hours=48))
    assert advice.request == advice.before._replace(seconds=3.25 * HOUR)
