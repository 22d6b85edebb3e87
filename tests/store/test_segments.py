"""Steps and phases in the database."""

from pytest import approx

from slurm_gpustats.accounting.credit import credit_record
from slurm_gpustats.gpu.simulated import Load
from slurm_gpustats.model.job_info import SlurmStep
from support.measuring import accounted, segmented_record, step


def test_the_views_have_what_is_credited_and_follow_a_sync(store):
    name = "'; DROP TABLE runs; -- 🙂"
    load = [Load(200, 0, 0), Load(400, 90, 8)]
    record = segmented_record([load], 600, [step(0, 200, []), step(200, 600, [0])], [(100, name)])
    store.deliver(record)
    assert [each.summary for each in store.runs()[0].steps] == [each.summary for each in credit_record(record).steps]
    store.sync(accounted(steps=[SlurmStep("batch"), SlurmStep("0", "prepare"), SlurmStep("1", "fit", "FAILED")]))
    columns = "name, gpu_count, gpu_util_percent_mean, gpu_hours * 3600, idle_gpu_hours * 3600"
    assert store.sql(f"SELECT step_id, state, {columns} FROM sgpu_steps ORDER BY step_id") == [
        ("7.0", None, "prepare", 0, None, 0, None),
        ("7.1", "FAILED", "fit", 1, approx(90, abs=0.5), approx(400), approx(0, abs=1)),
        ("7.batch", None, "batch", 1, approx(0, abs=0.5), approx(200), approx(200, abs=1)),
    ]
    assert store.sql(f"SELECT {columns} FROM sgpu_phases") == [
        (name, 1, approx(72, abs=0.5), approx(500), approx(100, abs=1))
    ]


def test_the_most_steps_and_phases_with_the_longest_names_fit(store):
    steps = [step(each * 3, each * 3 + 3, [0], f"{each:03}" + "🙂" * 61, "🙂" * 64) for each in range(140)]
    marks = [(each * 6, f"{each:02}" + "🙂" * 62) for each in range(70)]
    store.deliver(segmented_record([[Load(420, 50, 8)]], 420, steps, marks, name="job"))
    [run] = store.runs()
    assert (len(run.steps), len(run.phases), store.count("run_segments")) == (134, 65, 199)
