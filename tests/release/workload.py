"""The jobs that a release measures when it is frozen. All goes through its hooks, its command and its store."""

import contextlib
import fcntl
import json
import os
import signal
import subprocess
import sys
import time

from support import machine
from support.gpus import GIB, a100, h100, with_slices

_SECONDS = 12
_WORKING = {"memory": 30 * GIB, "watts": 300}
_SLICE = {"memory": 9 * GIB, "gpm1": 70, "gpm2": 60}
# A job's id, its GPUs, and what Slurm's accounting says that is not usual.
_JOBS = {
    1: ("GPU-whole0,GPU-whole1", {"AllocTRES": "cpu=8,gres/gpu=2", "JobName": "größe ✓", "Comment": "it's 100%"}),
    2: ("GPU-xid", {"State": "FAILED", "ExitCode": "1:0"}),
    3: ("MIG-slice0", {}),
    4: ("GPU-shard", {"AllocTRES": "cpu=4,gres/shard=2"}),
    5: ("GPU-suspended", {"Suspended": "00:00:04"}),
    6: ("GPU-unused", {}),  # its process is on another card
    7: ("GPU-unmeasured", {}),  # no Prolog runs
    8: ("GPU-running", {"State": "RUNNING", "End": "Unknown"}),
    9: ("", {"User": "v", "UID": 1001}),  # only Slurm knows of it
    20: ("GPU-task0", {"JobID": "20_0", "Account": "b"}),
    21: ("GPU-task1", {"JobID": "20_1", "Account": "b"}),
}
_SACCT = """\
import json, sys
options = dict(word.split("=", 1) for word in sys.argv[2:] if "=" in word)
for row in json.load(open(sys.argv[1])):
    print("".join(str(row.get(field, "")) + options["--delimiter"] for field in options["--format"].split(",")))
"""
# A warning and a cancel, with every field of the evidence that the release has set to something.
_ACTIONS = """\
import sys
from slurm_gpustats.model.actions import Action, ActionKind, Evidence, Outcome
from slurm_gpustats.model.job_info import JobInfo
from slurm_gpustats.settings.site import load_settings
from slurm_gpustats.model.spells import Spell, SpellKind
from slurm_gpustats.store.actions import ActionLog
from slurm_gpustats.store.locations import open_for_writing
start, end = map(int, sys.argv[2:])
flags = {name: True for name, default in Evidence._field_defaults.items() if default is False}
evidence = Evidence(Spell(SpellKind.IDLE, start, end, True, True), 1, 0.9, end, "sgpu:keep", **flags)
info = JobInfo(cluster="test", job_id=9, uid=1001, user="v", slurm_start=start, restart_count=0)
kinds = enumerate((ActionKind.WARN, ActionKind.CANCEL))
with open_for_writing(load_settings(sys.argv[1])).connect() as connection:
    actions = [Action(str(kind), end + at, kind, Outcome.DONE, "idle", None, info, evidence) for at, kind in kinds]
    ActionLog(connection, "test").update(actions)
"""
# Under faketime, Python cannot sleep.
_FOUR_HOURS_AGO = "import time; time.time = lambda now=time.time: now() - 4 * 3600"


def _cards():
    return [
        a100("GPU-shard", util=40, **_WORKING),
        h100("GPU-whole0", util=[(6, 0), (60, 90)], gpm1=[(6, 0), (60, 90)], gpm2=[(6, 0), (60, 75)], **_WORKING),
        h100("GPU-whole1", util=[(6, 0), (60, 80)], gpm1=[(6, 0), (60, 80)], gpm2=[(6, 0), (60, 65)], **_WORKING),
        a100("GPU-xid", util=75, xids=[(2, 31, 2), (4, 48, 1)], **_WORKING),
        with_slices(h100("GPU-mig", watts=250), ("MIG-slice0", 3, 40, _SLICE), ("MIG-slice1", 1, 10, {})),
        a100("GPU-suspended", util=[(4, 60), (4, 0), (60, 60)], **_WORKING),
        a100("GPU-unused"),
        a100("GPU-unmeasured", util=99, **_WORKING),
        a100("GPU-running", util=55, **_WORKING),
        a100("GPU-task0", util=85, **_WORKING),
        a100("GPU-task1", util=20, **_WORKING),
    ]


def fill_database(site):
    """Leaves one job running."""
    site.play(_cards(), start_now=True)
    site.slurm_conf.with_name("gres.conf").write_text(
        "Name=gpu File=/dev/nvidia[0-10]\nName=shard Count=8 File=/dev/nvidia0\n"
    )
    start, measured = int(time.time()), _JOBS.keys() - {7, 9}
    with contextlib.ExitStack() as processes:
        for job_id in measured:
            for uuid in ["GPU-unmeasured"] if job_id == 6 else _JOBS[job_id][0].split(","):
                processes.enter_context(site.process(job_id, uuid, 8 * GIB))
            site.hook("prolog", job_id, _JOBS[job_id][0])
        site.wait_for_checkpoint(_SECONDS / 2, len(measured))
        site.sgpu("mark", "train", SLURM_JOB_ID=1, SLURMD_NODENAME="n1")
        site.wait_for_checkpoint(_SECONDS, len(measured))
        end = int(time.time())
        for job_id in _JOBS.keys() - {8, 9}:
            site.hook("epilog", job_id, _JOBS[job_id][0])
    site.sgpu("admin", "flush")
    _sync(site, start, end)
    subprocess.run([site.venv / "bin/python", "-c", _ACTIONS, site.config, str(start), str(end)], check=True)
    # As its own user's run, but into the same file, so that one set of rows serves for both databases.
    (site.folder / "home/sgpu").mkdir(parents=True)
    (site.folder / "home/sgpu/runs.db").symlink_to(site.folder / "sgpu.db")
    site.sgpu("run", "--", "/bin/sleep", 3, CUDA_VISIBLE_DEVICES="GPU-task0", SLURMD_NODENAME="n1")


def _sync(site, start, end):
    usual = {"Cluster": "test", "UID": 1000, "User": "u", "Account": "a", "Partition": "p", "QOS": "normal"}
    usual |= {"JobName": "train", "WorkDir": "/home/u", "NNodes": 1, "NodeList": "n1", "TimelimitRaw": 60}
    usual |= {"State": "COMPLETED", "ExitCode": "0:0", "AllocTRES": "cpu=4,gres/gpu=1", "Start": start, "End": end}
    rows = [{"JobIDRaw": job_id, "JobID": job_id, **usual, **own} for job_id, (_, own) in _JOBS.items()]
    (site.folder / "accounts.json").write_text(json.dumps(rows))
    (site.folder / "sacct.py").write_text(_SACCT)
    stand_ins = site.folder / "accounting"
    stand_ins.mkdir()
    machine.write_script(
        stand_ins / "sacct", f'{sys.executable} {site.folder}/sacct.py {site.folder}/accounts.json "$@"'
    )
    site.sgpu("admin", "sync", "--reader", "sacct", PATH=stand_ins)


def fill_spool(site):
    """Job 31 has finished. Job 32 has ended too, but its sampler was killed. No courier has come."""
    site.play(
        [h100("GPU-a", util=70, gpm1=70, gpm2=60, xids=[(1, 13, 1)], **_WORKING), a100("GPU-b", util=35, **_WORKING)]
    )
    # Hours leave the card-hours file for the outbox once they are long over.
    (site.folder / "earlier").mkdir()
    (site.folder / "earlier/sitecustomize.py").write_text(_FOUR_HOURS_AGO)
    site.sgpu("admin", "inventory", "--node", "n1", PYTHONPATH=site.folder / "earlier")
    with open(site.spool / "courier.lock", "w") as lock, site.process(31, "GPU-a", 8 * GIB):
        fcntl.flock(lock, fcntl.LOCK_EX)
        site.hook("prolog", 32, "GPU-b")
        site.wait_for_checkpoint(1)
        doomed = [*site.watchdogs(), *site.samplers()]  # the watchdog first, or it would start the sampler again
        site.hook("prolog", 31, "GPU-a")
        site.wait_for_checkpoint(4, count=2)
        for pid in doomed:
            os.kill(pid, signal.SIGKILL)
        site.hook("epilog", 31, "GPU-a")
        site.hook("epilog", 32, "GPU-b")
        site.wait_until_quiet()
    return [31, 32]
