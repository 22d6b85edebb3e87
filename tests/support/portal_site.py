"""A small site with one of each thing that can keep a portal's figures from adding up."""

import functools
import os
import sqlite3
import time
from contextlib import closing

from slurm_gpustats.gpu.simulated import Load
from slurm_gpustats.model.actions import Action, ActionKind, Evidence, Outcome
from slurm_gpustats.model.cards import Card, CardHour, CardRecord, CardSums
from slurm_gpustats.store.actions import ActionLog
from slurm_gpustats.store.card_writer import deliver_cards
from slurm_gpustats.store.nodes import retire
from support import machine
from support.measuring import accounted, node_record
from support.store import Store

HOUR, DAY = 3600, 86400
TODAY = int(time.time()) // DAY * DAY
SETTINGS = 'cluster = "test"\n[findings]\nexempt_partitions = ["debug"]\n'
UIDS = {"ann": os.geteuid(), "bob": 4321, "carol": 4322}
_LATE = [Load(HOUR), Load(HOUR, 90, 8)]


def days_ago(days):
    return time.strftime("%F", time.gmtime(TODAY - days * DAY))


def add_run(store, job_id, user, start, *loads, nodes=("n1",), state="COMPLETED", **info):
    """Stores a run of two hours, with these loads on each of its nodes. Without loads, it was not measured."""
    own = {"user": user, "uid": UIDS.get(user, 5000), "account": "bio" if user == "carol" else "physics"}
    own |= {key: info.pop(key) for key in ("cluster", "partition", "account", "restart_count") if key in info}
    own["node_count"] = len(nodes)
    for node in nodes if loads else ():
        store.deliver(node_record(job_id, node, start, 2 * HOUR, loads, **own))
    gpus = len(loads) * len(nodes) or 1
    store.sync(accounted(job_id, start, 2 * HOUR, gpus, state, node_list=",".join(nodes), **own, **info))


def add_cards(store, node, first_hour, hours, cluster="test", model="Simulated A100"):
    """Gives a node two cards, which jobs held for half of each of these hours."""
    seen, sums = first_hour + hours * HOUR, CardSums(HOUR / 2, HOUR, 25.0 * HOUR)
    cards = [Card(f"GPU-{cluster}-{node}-{minor}", node, cluster, minor, model, seen=seen) for minor in (0, 1)]
    by_hour = [CardHour(card.uuid, first_hour + hour * HOUR, sums) for card in cards for hour in range(hours)]
    with store.database.connect() as connection:
        deliver_cards(connection, CardRecord(cards, by_hour))


def add_actions(store, *actions):
    with store.database.connect() as connection:
        ActionLog(connection, "test").update(list(actions))


def use(cli):
    """Gives the command a copy of the site, which is made once in each process."""
    path = cli.folder / "site.db"
    path.write_bytes(_database())
    cli.use(Store(f"sqlite:///{path}"), SETTINGS)


@functools.cache
def _database():
    with machine.temporary_folder() as folder:
        store = Store(f"sqlite:///{folder}/site.db")
        _fill(store)
        with closing(sqlite3.connect(folder / "site.db")) as connection:
            return connection.serialize()


def _fill(store):
    for number in range(22):  # more jobs than the report on jobs shows, over three weeks
        user, start = list(UIDS)[number % 3], TODAY - (1 + number % 4 + number // 16 * 12) * DAY + number % 7 * 2 * HOUR
        add_run(store, 100 + number, user, start, _LATE if number % 2 else 0, partition="pq"[number % 5 == 0])
    add_run(store, 1, "ann", TODAY - 6 * DAY - HOUR, 0, 90, name="across the window's first midnight")
    add_run(store, 2, "ann", TODAY - 3 * DAY, 0, state="REQUEUED", restart_count=0)
    add_run(store, 2, "ann", TODAY - 2 * DAY, _LATE, restart_count=1)
    for task in range(3):
        state = "FAILED" if task else "COMPLETED"
        add_run(store, 10 + task, "bob", TODAY - DAY, 0, state=state, array_job_id=10, array_task_id=task, name="Scan")
    add_run(store, 3, "bob", TODAY - 2 * DAY, [Load(HOUR, 86, 8), Load(HOUR, xid=79)], state="FAILED", name="scan")
    add_run(store, 4, "carol", TODAY - 2 * DAY, 0, 0, nodes=("n1", "n2"), name="a,b")
    add_run(store, 5, "ann", TODAY - DAY, 0, partition="debug")
    add_run(store, 6, "ann", TODAY - DAY, 0, account="bio")
    add_run(store, 7, "carol", TODAY - DAY)
    add_run(store, 1, "ann", TODAY - DAY, 0, cluster="other")
    add_run(store, 10, "bob", TODAY - DAY, 0, cluster="other", array_job_id=10, array_task_id=0)
    add_cards(store, "n1", TODAY - 3 * DAY, 72)
    add_cards(store, "n1", TODAY - 3 * DAY, 72, cluster="other")
    add_cards(store, "n2", TODAY - 3 * DAY, 24)
    with store.database.connect() as connection:
        retire(connection, ("test", "n2"))
    job = accounted(100, user="ann", uid=UIDS["ann"], account="physics")
    add_actions(
        store,
        Action("a", TODAY - DAY, ActionKind.WARN, Outcome.DONE, "idle", None, job),
        Action("b", TODAY - HOUR, ActionKind.CANCEL, Outcome.FAILED, "idle", None, job, Evidence(note="no such job")),
        Action("c", TODAY - 60, ActionKind.BRAKE, Outcome.DONE, info=job._replace(job_id=None, user=None, uid=None),
               evidence=Evidence(note="nine jobs stopped at once")),
    )  # fmt: skip
