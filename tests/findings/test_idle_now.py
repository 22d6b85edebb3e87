"""Which of a running job's GPUs are idle at this moment."""

import pytest

from slurm_gpustats.findings.idle_now import idle_gpus
from slurm_gpustats.model.enums import GpuMode, ReasonCode
from slurm_gpustats.model.figures import Reason
from slurm_gpustats.model.metrics import UTIL
from slurm_gpustats.settings.site import FindingSettings
from support.judging import HOUR, START, doubting, gpu, job, unmeasured


def quiet(seconds, **more):
    return gpu(tail=seconds, quiet_seconds=seconds, **more)


def running(*gpus, **info):
    return job(*gpus, running=True, **info)


def idle(run, at_least=600, since_report=0, **settings):
    found = idle_gpus(run, at_least, START + HOUR + since_report, FindingSettings(**settings))
    return {each.gpu.label: each.seconds for each in found}


def test_a_gpu_is_idle_once_it_has_been_quiet_for_as_long_as_asked():
    assert idle(running(quiet(599), quiet(600), quiet(2000))) == {"n1:1": 600, "n1:2": 2000}


def test_a_gpu_at_work_is_not_idle_however_short_the_time_asked_for():
    assert idle(running(quiet(0), quiet(1)), at_least=0) == {"n1:1": 1}


def test_a_report_says_nothing_of_the_present_from_five_minutes_on():
    assert idle(running(quiet(900)), since_report=299) == {"n1:0": 900}
    assert idle(running(quiet(900)), since_report=300) == {}


def test_a_silent_node_hides_only_its_own_gpus():
    run = running(quiet(900), quiet(900, node="n2"))
    silent, reporting = run.node_runs
    assert idle(run._replace(node_runs=[silent._replace(seen=START), reporting])) == {"n2:1": 900}


def test_a_suspended_job_is_not_idle():
    assert idle(running(quiet(900), state="SUSPENDED")) == {}


def test_an_exempt_job_is_not_idle():
    assert idle(running(quiet(900), partition="debug"), exempt_partitions=["debug"]) == {}


@pytest.mark.parametrize("code", [ReasonCode.SAMPLER_DIED, ReasonCode.GPU_LOST, ReasonCode.HUNG, ReasonCode.CRASHED])
def test_a_gpu_that_is_no_longer_measured_is_left_out(code):
    assert idle(running(gpu(90, 3000, quiet_seconds=900, interruption=Reason(code, "")), seconds=HOUR)) == {}


def test_a_gpu_whose_measuring_only_began_late_can_be_idle():
    late = gpu(90, 3000, quiet_seconds=900, interruption=Reason(ReasonCode.SAMPLER_LATE, ""))
    assert idle(running(late, seconds=HOUR)) == {"n1:0": 900}


def test_a_gpu_whose_utilisation_was_doubted_is_left_out():
    assert idle(running(quiet(900, doubts=doubting(UTIL)))) == {}


def test_a_slice_without_utilisation_is_idle_only_if_it_never_had_a_process():
    run = running(unmeasured(mode=GpuMode.MIG, empty_seconds=HOUR), unmeasured(mode=GpuMode.MIG))
    assert idle(run) == {"n1:0": HOUR}
