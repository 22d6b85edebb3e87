"""Hooks that start in a job's cgroups, as with PrologFlags=RunInJob. The cgroups are real, and made by the tests."""

import os
import subprocess
from pathlib import Path

import pytest

from slurm_gpustats.node.hooks import HOOKS, hook_script, is_usable
from support import machine

V1 = [Path("/sys/fs/cgroup", controller) for controller in ("freezer", "devices")]


@pytest.fixture
def make_cgroups(site):
    """Makes a path below a top of the test's own, in each hierarchy."""
    machine.need(root=True)
    if not all(os.access(mount, os.W_OK) for mount in V1):
        pytest.skip("needs cgroup v1")
    tops = [mount / site.folder.name for mount in V1]

    def make(path):
        for top in tops:
            (top / path).mkdir(parents=True)
        return [top / path for top in tops]

    yield make
    machine.end_processes_naming(site.folder)
    machine.wait_for(lambda: not members(each for top in tops for each in top.glob("**")), what="empty cgroups")
    for folder in sorted((each for top in tops for each in top.glob("**")), reverse=True):
        folder.rmdir()


def members(cgroups):
    return {int(pid) for cgroup in cgroups for pid in (cgroup / "cgroup.procs").read_text().split()}


def hook_in(cgroups, site, name):
    joins = "".join(f"echo $$ >{cgroup}/cgroup.procs; " for cgroup in cgroups)
    # slurmstepd's score is -1000, but to set a negative one takes a right that containers lack.
    script = f"{joins}echo 500 >/proc/$$/oom_score_adj; exec {site.etc}/{name}.sh"
    subprocess.run(["/bin/sh", "-ec", script], env=site.hook_environment(), check=True)


def oom_scores(pids):
    return {int(Path(f"/proc/{pid}/oom_score_adj").read_text()) for pid in pids}


def our_processes(site):
    site.wait_for_checkpoint()
    return {*site.samplers(), *site.watchdogs(), *machine.wait_for(site.couriers)}


@pytest.mark.parametrize("name", HOOKS)
def test_a_hook_leaves_before_it_starts_anything(site, make_cgroups, name):
    job, seen = make_cgroups("uid_1000/job_7/step_extern"), site.folder / "seen"
    site.put_on_hook_path("setsid", f"cat /proc/self/cgroup >>{seen}")
    hook_in(job, site, name)
    assert (":freezer:/\n" in seen.read_text(), "job_7" in seen.read_text()) == (True, False)


def test_what_the_hooks_start_is_in_slurms_own_cgroup(site, make_cgroups):
    job, system = make_cgroups("uid_1000/job_7"), make_cgroups("system")
    hook_in(job, site, "prolog")
    ours = our_processes(site)
    assert (members(job), [ours <= members([each]) for each in system]) == (set(), [True, True])
    assert oom_scores(ours) == {0}


def test_a_hook_stays_in_a_cgroup_that_is_not_its_jobs(site, make_cgroups):
    other = make_cgroups("uid_1000/job_70")
    hook_in(other, site, "prolog")
    ours = our_processes(site)
    assert (ours <= members(other), oom_scores(ours)) == (True, {500})


@pytest.mark.parametrize("name", HOOKS)
@pytest.mark.parametrize("edit", [("leave_job_cgroups $$", ""), ("/system/", "/other/")])
def test_a_hook_whose_leaving_is_edited_is_not_the_same(name, edit):
    current = hook_script(name, "/python", "/settings", "/spool")
    assert (is_usable(current, current), is_usable(current.replace(*edit), current)) == (True, False)
