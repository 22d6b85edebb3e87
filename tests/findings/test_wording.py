"""What each finding says of its evidence, and the fix and #SBATCH line that it gives."""

import pytest

from slurm_gpustats.findings import worded
from slurm_gpustats.findings.host_reason import NO_CAUSE
from slurm_gpustats.model.finding import Finding
from slurm_gpustats.settings.site import FindingSettings
from support.judging import GIB


def said(code, **evidence):
    return worded(Finding(code, "warning", 1.0, {"vendor": "nvidia"} | evidence), FindingSettings())


def words(code, **evidence):
    found = said(code, **evidence)
    return found.message, found.fix, found.sbatch


def test_a_sites_advice_follows_ours_and_its_link_is_attached_to_that_code_alone():
    site = FindingSettings(text={"mostly_idle": "Ask us."}, links={"mostly_idle": "https://example.org/idle"})
    idle, restarts = Finding("mostly_idle", "warning", 2, {"idle_percent": 60}), said("restarts", restarts=1)
    ours = worded(idle, FindingSettings())
    assert worded(idle, site) == ours._replace(fix=f"{ours.fix} Ask us.", link="https://example.org/idle")
    assert (ours[:4], ours.link, worded(restarts, site)) == (idle[:4], None, restarts)


def test_a_sites_advice_stands_alone_where_we_have_none():
    found = Finding("incomplete_data", "note", 0, {"coverage": 0, "reason": None})
    assert worded(found, FindingSettings(text={"incomplete_data": "Ask us."})).fix == "Ask us."


def test_never_used_suspects_the_build_where_under_a_gib_was_loaded():
    assert words("never_used", gpus=1, seconds=600, held_bytes=GIB - 1) == (
        "The job never used its GPU in 10 min.",
        "Check that the program is built for CUDA and finds the GPU. If it needs none, remove --gres and --gpus.",
        None,
    )
    assert "never used any of its 2 GPUs in" in said("never_used", gpus=2, seconds=600, held_bytes=0).message


def test_never_used_suspects_a_waiting_server_where_a_gib_was_loaded():
    assert words("never_used", gpus=1, seconds=7200, held_bytes=GIB) == (
        "The job loaded up to 1.0 GiB, but left its GPU idle for 2.0 h.",
        "If it waits for requests or input, start it when there is work, and end it afterwards.",
        None,
    )
    assert "left all 2 GPUs idle" in said("never_used", gpus=2, seconds=600, held_bytes=GIB).message


def test_unused_gpus_names_them():
    seen = {"used": 2, "gpus": 4, "unused_gpus": ["n1:2", "n1:3"]}
    assert words("unused_gpus", **seen, nodes=1) == (
        "Only 2 of 4 GPUs worked; n1:2, n1:3 did nothing.",
        "Ask for fewer, or start one process for each GPU (srun, torchrun).",
        None,
    )


def test_at_most_four_gpus_are_named():
    assert "on a, b, c, d, which" in said("wrong_gpu", other_gpus=list("abcd")).message
    assert "on a, b, c, d and 1 more, which" in said("wrong_gpu", other_gpus=list("abcde")).message


def test_slow_start_advises_a_preparing_job():
    assert words("slow_start", seconds=900, percent=25, running=False) == (
        "Work began only after 15 min, 25% of the time.",
        NO_CAUSE,
        None,
    )


def test_idle_tail_tells_a_running_job_to_end_and_an_ended_one_to_exit_sooner():
    assert words("idle_tail", seconds=900, percent=25, running=True) == (
        "Nothing has run for the last 15 min.",
        "Check whether the job's output still moves. If it is done or hung, end the job.",
        None,
    )
    assert words("idle_tail", seconds=900, percent=25, running=False) == (
        "Nothing ran for the last 15 min, 25% of the time.",
        "Make the job exit when its GPU work ends, and move later steps to a job without GPUs.",
        None,
    )


def test_mostly_idle_advises_batch_jobs():
    assert words("mostly_idle", idle_percent=60) == (
        "The job was idle for 60% of its time, in long gaps between uses.",
        "Run the GPU parts as batch jobs of their own, and release the GPU in between.",
        None,
    )


@pytest.mark.parametrize(
    ("pauses", "long_gaps", "gaps"),
    [
        (60, 0, "60 pauses of about 12 s"),
        (0, 180, "3 min in long gaps"),
        (1, 180, "1 pause of about 12 s, and 3 min in long gaps"),
    ],
)
def test_stalls_names_only_the_kinds_of_gap_that_there_were(pauses, long_gaps, gaps):
    assert words("stalls", percent=25, pauses=pauses, mean_pause_seconds=12, long_gap_seconds=long_gaps) == (
        f"Work stopped for 25% of the time: {gaps}.",
        NO_CAUSE,
        None,
    )


@pytest.mark.parametrize(
    ("starts", "message"),
    [
        ([], "While working, utilisation was only 30%."),
        ([59, 600], "In the first 20 min, utilisation was only 14%."),
        ([60, 0], "From 60 s to 20 min in, utilisation was only 14%."),
    ],
)
def test_low_utilisation_tells_of_its_first_phase_and_takes_a_twentieth_of_it_for_the_start(starts, message):
    phases = [{"from_seconds": start, "to_seconds": 1200, "util_percent": 14} for start in starts]
    assert words("low_utilization", util_percent=30, phases=phases) == (
        message,
        NO_CAUSE,
        None,
    )


def test_cpu_bound_asks_for_more_cores():
    assert words("cpu_bound", util_percent=14, cpu_percent=95, cores=8, gpus_on_node=3) == (
        "While working, utilisation was 14%, and the job's 8 cores ran at 95%: the CPUs hold the GPU back.",
        "Ask for more cores, and raise the number of data-loader workers to match.",
        None,
    )


def test_cores_are_never_said_to_run_at_over_100_percent():
    assert "1 core ran at 100%" in said("cpu_bound", util_percent=14, cpu_percent=130, cores=1, gpus_on_node=1).message


def test_taking_turns_advises_parallelism():
    assert words("taking_turns", gpus=3, sum_percent=98) == (
        "The 3 GPUs add up to 98%: they seem to take turns, as the layers of a split model do.",
        "Keep them all busy with pipeline parallelism (micro-batches), tensor parallelism or FSDP.",
        None,
    )


def test_imbalance_names_the_busiest_gpu_and_the_least_busy():
    assert words("imbalance", busiest="n1:1", highest_mean_percent=80, least_busy="n1:2", lowest_mean_percent=20) == (
        "The work was uneven: n1:1 averaged 80% and n1:2 20%.",
        "Split data and layers evenly, and use one process for each GPU.",
        None,
    )


def test_busy_but_shallow_sets_utilisation_against_sm_activity():
    assert words("busy_but_shallow", util_percent=90, sm_activity_percent=14) == (
        "While working, kernels ran 90% of the time, but SM activity was only 14%: most of the chip rested.",
        "Use larger batches or fused kernels, or run several tasks on one GPU.",
        None,
    )


@pytest.mark.parametrize(("odd_one", "ending"), [(None, ""), ("n1:2", " The odd one out is n1:2.")])
def test_suspicions_are_worded_as_such_and_name_any_odd_one_out(odd_one, ending):
    slow = ending and " n1:2 waited least, and may hold up the rest."
    assert words("waiting_on_peers", percent=40, odd_one_out=odd_one) == (
        "For 40% of their working time the GPUs read as busy at low power, so they may have been waiting for each "
        f"other.{slow}",
        "Look for a slow rank or a slow network, for example with NCCL_DEBUG=INFO.",
        None,
    )
    assert words("possible_hang", gpus=2, seconds=900, odd_one_out=odd_one) == (
        f"2 GPUs read as busy at low power for 15 min on end, which may be a hang.{ending}",
        "Check whether the job's output moved. Next time, `sgpu stack JOBID` shows where its processes stand while it "
        "runs. A timeout on collectives ends a hung job.",
        None,
    )


@pytest.mark.parametrize(("smaller", "kind"), [("L4", "card"), ("2g.24gb", "MIG slice")])
def test_oversized_gpu_names_what_would_fit(smaller, kind):
    sizes = {"peak_bytes": 15 * GIB, "total_bytes": 80 * GIB, "smaller_bytes": 24 * GIB}
    assert words("oversized_gpu", **sizes, smaller=smaller, is_slice=kind != "card", gpus=1) == (
        f"The peak of 15.0 GiB would fit this cluster's {smaller} {kind} (24.0 GiB); the job held 80.0 GiB.",
        "A smaller GPU is often free sooner, though it may be slower.",
        None,
    )


def test_near_memory_limit_sets_the_peak_against_the_total():
    assert words("near_memory_limit", gpu="n1:0", peak_bytes=76 * GIB, total_bytes=80 * GIB) == (
        "n1:0 held 76.0 GiB of its 80.0 GiB while working.",
        "If it runs out, lower the batch size or ask for a larger GPU. Some frameworks reserve it all by design.",
        None,
    )


def test_the_user_is_not_blamed_for_the_hardware():
    assert words("throttled", gpu="n1:0", cause="heat", percent=30) == (
        "n1:0 was slowed by heat for 30% of the time.",
        "This is not your doing. Tell the admins, and do not trust this run's timings.",
        None,
    )
    assert words("hardware_fault", gpus=["n1:0", "n1:2"], causes=["Xid 79", "a GPU was lost"]) == (
        "A hardware or driver fault hit n1:0, n1:2: Xid 79, a GPU was lost.",
        "This is not your doing. Tell the admins, check the results, and run the job again.",
        None,
    )


def test_an_application_fault_explains_its_first_xid():
    assert words("application_fault", xids=[31, 43], gpus=["n1:0"]) == (
        "The program raised Xid 31 on n1:0: memory page fault, as from a bad address.",
        "Debug the code, for example under compute-sanitizer.",
        None,
    )


@pytest.mark.parametrize(("coverage", "shown"), [(0.799, "79%"), (0.019, "1%"), (0.004, "0.4%")])
def test_coverage_is_rounded_down_so_that_it_never_seems_enough_but_not_to_nothing(coverage, shown):
    assert said("incomplete_data", coverage=coverage, reason=None).message == (
        f"Utilisation is known for only {shown} of the job, so the job is not judged."
    )


def test_incomplete_data_gives_its_reason_and_asks_nothing_of_the_user():
    assert words("incomplete_data", coverage=0, reason="there is no driver") == (
        "Utilisation is not known, so the job is not judged: there is no driver.",
        "",
        None,
    )


def test_wrong_gpu_allows_that_the_mistake_may_be_ours():
    assert words("wrong_gpu", other_gpus=["GPU-a"]) == (
        "The job's processes ran on GPU-a, which we did not take for one of its GPUs.",
        "Do not set CUDA_VISIBLE_DEVICES yourself. If you did not, ask an admin to run `sgpu admin doctor`.",
        None,
    )


def test_restarts_advises_checkpoints_and_no_signal():
    assert words("restarts", restarts=2) == (
        "2 restarts cut earlier runs short; their work is lost unless it was saved.",
        "Write checkpoints at intervals, and resume from the newest. This line keeps the earlier runs' output:",
        "#SBATCH --open-mode=append",
    )
