"""The worked example in the docstring of `accounting.matching`: a two-node job on Slurm 22.05 that is requeued."""

from support.measuring import START, accounted, lone_epilog, node_record


def at(clock):
    hours, minutes, seconds = map(int, clock.split(":"))
    return START + (hours - 10) * 3600 + minutes * 60 + seconds


def measured(node, restarts, start, end=None):
    seconds, ending = (at(end) - at(start), "epilog") if end else (60, None)
    return node_record(7, node, at(start), seconds, ending=ending, restart_count=restarts, node_count=2)


def from_slurm(start, end, state):
    return accounted(7, at(start), at(end) - at(start), gpus=2, state=state, node_list="n[1-2]")


def described(store):
    return {
        run.run_id: ([node_run.node for node_run in run.node_runs], run.start, run.end, run.info.state)
        for run in store.runs()
    }


def test_a_requeued_job_on_two_nodes(store):
    def run_joined_by(record):
        store.deliver(record)
        [run_id] = [run.run_id for run in store.runs() for each in run.node_runs if each.record_id == record.record_id]
        return run_id

    a = run_joined_by(measured("n1", 0, "10:00:01"))
    assert run_joined_by(measured("n2", 0, "10:00:02")) == a
    assert run_joined_by(measured("n1", 0, "10:00:01", "10:10:01")) == a
    assert run_joined_by(measured("n2", 0, "10:00:02", "10:10:02")) == a
    b = run_joined_by(measured("n1", 1, "10:12:31", "10:30:01"))
    c = run_joined_by(lone_epilog(7, "n2", at("10:32:00"), restart_count=1, node_count=2))
    assert described(store) == {
        a: (["n1", "n2"], at("10:00:01"), at("10:10:02"), None),
        b: (["n1"], at("10:12:31"), at("10:30:01"), None),
        c: (["n2"], None, at("10:32:00"), None),
    }

    store.sync(from_slurm("10:00:00", "10:10:00", "REQUEUED"), from_slurm("10:12:30", "10:30:00", "COMPLETED"))
    assert described(store) == {
        a: (["n1", "n2"], at("10:00:00"), at("10:10:00"), "REQUEUED"),
        b: (["n1", "n2"], at("10:12:30"), at("10:30:00"), "COMPLETED"),
    }
    assert store.reader.merged_into([a, b, c]) == {c: b}
