"""Slurm's commands print "error:" about harmless settings, and can exit 0 after real trouble."""

import pytest

from slurm_gpustats.errors import UnreachableError
from slurm_gpustats.slurm.commands import run_slurm
from support import machine

pytestmark = pytest.mark.slurm


@pytest.fixture
def conf(cluster, monkeypatch, tmp_path):
    path = tmp_path / "slurm.conf"
    harmless = "DefMemPerCPU=10\nDefMemPerNode=20\nNodeName=odd CPUs=3 Sockets=2 CoresPerSocket=7\nMpiDefault=none\n"
    path.write_text(cluster.conf.read_text() + harmless)
    monkeypatch.setenv("PATH", machine.PATH)
    monkeypatch.setenv("SLURM_CONF", str(path))
    return path


def test_a_complaint_about_settings_is_no_failure(conf):
    for command in ("sacct -n -j 999999", "squeue -h -n absent", "sacctmgr -n show user absent", "scancel -n absent"):
        assert run_slurm(command.split(), 60) == ""


def test_failing_to_reach_slurmdbd_is_one_whatever_the_exit_status(conf, tmp_path):
    conf.write_text(f"{conf.read_text()}AccountingStoragePort={machine.free_ports(1)[0]}\n")
    machine.write_script(tmp_path / "exits-0", 'sacct "$@" || true')
    for program in ("sacct", str(tmp_path / "exits-0")):
        with pytest.raises(UnreachableError, match="Connection refused"):
            run_slurm([program, "-n"], 60)
