"""The policy warns of what the findings count, and of nothing that they clear or only suspect."""

import time

import pytest

from slurm_gpustats.gpu.simulated import Load
from slurm_gpustats.model.runs import RecordedRun
from slurm_gpustats.policy.observe import observe
from slurm_gpustats.settings.policy import Rule
from slurm_gpustats.settings.site import FindingSettings
from slurm_gpustats.slurm.control import LiveJob
from support.measuring import START, accounted, node_record, simulated

KINDS = ("idle", "unused_gpus", "hang")
LOADED, WORK, SPIN = [Load(1800, 0, 60)], Load(600, 92, 60, watts=330), Load(1200, 100, 60, watts=80)
JOBS = {
    "molecular dynamics": ([[Load(1800, 96, 2, watts=130)]], []),
    "a suspected hang": ([[SPIN]], []),
    "a hang after work": ([[WORK, SPIN]], ["hang"]),
    "starved": ([[Load(0.2, 4, 1), Load(3.8, 0, 1)]], []),
    "blips on one loaded card": ([[Load(300, 0, 60), Load(3, 60, 60)], LOADED, LOADED], []),
    "work on one loaded card": ([[WORK], LOADED, LOADED], ["unused_gpus"]),
    "idle": ([LOADED], ["idle"]),
}


def record_of(loads, start=START, **options):
    gpus = [simulated(each, 1800, slot=slot, start=start) for slot, each in enumerate(loads)]
    return node_record(start=start, seconds=1800, loads=(), **options)._replace(gpus=gpus)


@pytest.mark.parametrize(("loads", "warned_of"), JOBS.values(), ids=JOBS)
def test_what_a_running_job_is_warned_of(loads, warned_of):
    record = record_of(loads, ending=None)
    run = RecordedRun("r", "hook", record.info, node_runs=[record.node_run], gpus=record.gpus)
    seen = observe(LiveJob(accounted(gpus=len(loads), state="RUNNING"), "7"), [run], START + 1800)
    spells = [seen.spell_for(Rule(kind, when=kind, warn_after_seconds=600), FindingSettings()) for kind in KINDS]
    assert seen.doubt is None
    assert [each.kind for each in spells if each and each.end - each.start >= 600] == warned_of


def test_a_replay_counts_the_same_hangs(cli):
    cli.use(cli.store, '[[policy.rules]]\nname = "hang"\nwhen = "hang"\nwarn_after_seconds = 600\n')
    start = round(time.time()) - 86400
    for job_id, name in enumerate(["molecular dynamics", "a suspected hang", "a hang after work"], 1):
        cli.store.deliver(record_of(JOBS[name][0], start, job_id=job_id))
        cli.store.sync(accounted(job_id, start, 1800, state="TIMEOUT", user=name))
    rows = cli("admin", "replay", "--json").json["users"]
    assert [(row["user"], row["warned"]) for row in rows] == [("a hang after work", 1)]
