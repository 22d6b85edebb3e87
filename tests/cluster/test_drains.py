"""Slurm's own drains, from the real slurmdbd to the health report."""

import json
import os
import time

import pytest

from support import machine
from support.cluster import running_cluster
from support.measuring import node_record
from support.store import Store

pytestmark = pytest.mark.slurm


def test_drains_are_synced_and_a_refusal_stops_no_sync(new_site):
    with running_cluster(dbd_conf="PrivateData=events") as cluster:
        site = new_site(slurm_conf=cluster.conf)
        Store(f"sqlite:///{site.folder}/sgpu.db").deliver(node_record(start=time.time() - 700))

        def set_state(node, state, *reason):
            cluster.run("scontrol", "update", f"nodename={node}", f"state={state}", *reason)

        def synced():
            site.sgpu("admin", "sync")
            found = json.loads(site.sgpu("report", "health", "--by=drain", "--json").stdout)["rows"]
            return [(row["node"], row["state"], row["reason"], bool(row["end"])) for row in found]

        set_state("n2", "down", "reason=sgpu knows no GPU here")
        set_state("n1", "drain", "reason=Xid 79 | see\nticket 4")
        machine.wait_for(lambda: synced() == [("n1", "DRAIN", "Xid 79 | see ticket 4", False)], what="the drain")
        set_state("n1", "resume")
        machine.wait_for(lambda: synced() == [("n1", "DRAIN", "Xid 79 | see ticket 4", True)], what="its end")
        assert "may be missing" not in site.sgpu("report", "health").stdout

        # Slurm refuses its events to an ordinary user.
        as_nobody = " ".join(machine.as_user(machine.NOBODY, ["sacctmgr"]))
        machine.write_script(cluster.folder / "sacctmgr", f'PATH={machine.PATH}\nexec {as_nobody} "$@"')
        site.sgpu("admin", "sync", PATH=f"{cluster.folder}{os.pathsep}{machine.PATH}")
        said = site.sgpu("report", "health").stdout
        assert "may be missing" in said and "ticket 4" in said
