"""A filter picks the same runs in SQL as in memory."""

import random

import sqlalchemy as sa

from slurm_gpustats.model.filters import Filter, JobRef, Viewer
from slurm_gpustats.query.matching_runs import meets, runs_by_ref
from slurm_gpustats.store.criteria import AllOf, criteria_of
from slurm_gpustats.store.filters import run_conditions
from slurm_gpustats.store.schema import runs
from support.measuring import START, accounted, node_record

STATES = ["RUNNING", "SUSPENDED", "COMPLETED", "FAILED"]
REFS = [JobRef(3), JobRef(100), JobRef(100, task=4), JobRef(100, task=8), JobRef(200), JobRef(200, offset=5)]
REFS += [JobRef(100, tasks="3-9,12-40:8")]


def add_runs(store, chance):
    for job_id in range(1, 31):
        start, node, state = START + 600 * chance.randrange(6), chance.choice(["n1", "n2"]), chance.choice(STATES)
        labels = {"uid": chance.choice([1, 2]), "user": chance.choice("uv"), "account": chance.choice(["a", "b", None])}
        labels |= {"cluster": chance.choice(["test", "other"]), "partition": chance.choice("pq")}
        parts = [{"array_job_id": 100, "array_task_id": job_id}, {"het_job_id": 200, "het_offset": job_id}, {}, {}]
        has_ended = state in ("COMPLETED", "FAILED")
        store.deliver(node_record(job_id, node, start, ending="epilog" if has_ended else None, **labels))
        info = accounted(
            job_id, start, state=state, node_list=node, name=chance.choice("xy"), **labels, **parts[job_id % 4]
        )
        info = info._replace(submit=int(start) - 900, eligible=int(start) - 600) if job_id % 3 else info
        store.sync(info if has_ended else info._replace(slurm_end=None))


def random_filter(chance):
    choices = {"refs": REFS, "users": ["u", "2"], "accounts": ["a", "B"], "partitions": ["P", "q"], "states": STATES}
    choices |= {"names": ["X", "y"], "nodes": ["n1", "n2"], "clusters": ["Test", "other"]}
    lists = {
        name: chance.sample(values, chance.randint(1, 2)) for name, values in choices.items() if chance.random() < 0.2
    }
    start, end = (chance.choice([None, START + 300 * chance.randrange(14)]) for _ in range(2))
    return Filter(**lists, start=start, end=end, running=chance.random() < 0.1, queued=chance.random() < 0.5)


def test_sql_and_memory_agree(store):
    chance, sizes = random.Random(3), set()
    add_runs(store, chance)
    listed = store.listed()
    with store.database.connect() as connection:
        for _ in range(300):
            where, viewer = random_filter(chance), chance.choice([None, None, Viewer(1), Viewer(2, ["a"], ["u"])])
            in_sql = set(connection.scalars(sa.select(runs.c.run_id).where(*run_conditions(where, viewer))))
            assert in_sql == {run.run_id for run in listed if meets(run, AllOf(criteria_of(where, viewer)))}, where
            sizes.add(len(in_sql))
    assert len(sizes) > 15  # the filters were neither all empty nor all-embracing


def test_names_match_in_any_case_and_stay_text(store):
    names = ["Train", "ÜBUNG.(1)", "übungx(1)", "Обучение*", "train_2"]
    for job_id, name in enumerate(names, 1):
        store.sync(accounted(job_id, name=name))
    listed = store.listed()
    for typed, name in {"tRAIN": "Train", "übung.(1)": "ÜBUNG.(1)", "оБУЧЕНИЕ*": "Обучение*"}.items():
        where = Filter(names=[typed])
        with store.database.connect() as connection:
            assert connection.scalars(sa.select(runs.c.name).where(*run_conditions(where, None))).all() == [name]
        assert [run.info.name for run in listed if meets(run, AllOf(criteria_of(where)))] == [name]


def test_what_each_id_names(cli):
    add_runs(cli.store, random.Random(3))
    found = runs_by_ref(REFS, cli.store.listed())
    assert [sorted(run.info.job_id for run in found[ref]) for ref in REFS] == [
        [3],
        list(range(4, 31, 4)),
        [4],
        [8],
        list(range(1, 31, 4)),
        [5],
        [4, 8, 12, 20, 28],
    ]
