"""A released spool or database opens whole, with the figures that the release itself gave."""

import pytest
import sqlalchemy as sa

from release import questions
from release.frozen import connect
from release.questions import differences


@pytest.fixture(params=["sqlite", "postgresql", "mariadb"])
def new_database(request, tmp_path):
    if request.param == "sqlite":
        paths = (tmp_path / f"{number}.db" for number in range(9))
        return lambda: f"sqlite:///{next(paths)}"
    return request.getfixturevalue(request.param).start().new_database


def test_every_kind_of_spool_file_is_delivered(release, site):
    released = release.json("spool_figures")
    release.write_settings(site.config, site.folder)
    release.write_spool(site)
    site.sgpu("admin", "flush")
    left = [path for folder in ("rejected", "outbox", "live") for path in (site.spool / folder).iterdir()]
    assert left == []
    today = questions.spool_figures(site, list(released["jobs"]), release.json("about")["window"])
    assert differences(released, today) == []


def test_the_database_migrates_with_its_figures(release, new_database, migrated, sgpu):
    url = migrated(new_database())
    released, window = release.json("database_figures"), release.json("about")["window"]
    today = {
        "jobs": {run_id: questions.job_figures(sgpu, run_id) for run_id in released["jobs"]},
        "reports": {kind: questions.report_figures(sgpu, kind, window) for kind in released["reports"]},
        "chart": questions.chart(sgpu, 1),
        "views": {view: questions.view_rows(url, view) for view in released["views"]},
    }
    for figures in (released, today):  # these now rank by the hours lost, not held
        for name in ("user", "account"):
            figures["reports"][f"{name}s"].sort(key=lambda row, name=name: row.get(name, ""))
    # That release's sgpu_gpus missed the rules for a wrong GPU and for suspension, which its own `sgpu JOBID` had.
    for row in released["views"]["sgpu_gpus"]:
        [gpu] = [
            gpu
            for gpu in released["jobs"][row["run_id"]]["gpus"]
            if (gpu["node"], gpu["slot"]) == (row["node"], row["slot"])
        ]
        mean = None if gpu.get("shared") else gpu.get("gpu_util_percent", {}).get("mean")
        row["gpu_util_percent_mean"] = mean if mean is None else pytest.approx(mean, abs=0.001)
    questions.correct_suspended_energy(released)
    assert differences(released, today) == []
    columns = questions.view_columns(url)
    for view, names in release.json("interface")["view_columns"].items():
        assert columns[view][: len(names)] == names


def test_stored_runs_get_their_causes_in_the_upgrade(release, new_database, migrated, cli):
    migrated(new_database())
    jobs = release.json("database_figures")["jobs"].values()
    named = {code for job in jobs for code, hours in job["findings"].items() if hours}
    rows = cli("report", "users", "--by=cause", *release.json("about")["window"], "--json").json["rows"]
    assert {row["cause"] for row in rows} >= named != set()


def test_a_migrated_database_has_the_schema_of_a_new_one(release, new_database, migrated, cli):
    """It fails if a released migration is edited."""

    def schema(url):
        with connect(url) as connection:
            tables = sa.inspect(connection)
            return {
                name: {(each["name"], str(each["type"]), each["nullable"]) for each in tables.get_columns(name)}
                | {index["name"] for index in tables.get_indexes(name)}
                for name in tables.get_table_names() + tables.get_view_names()
            }

    old, new = migrated(new_database()), new_database()
    release.write_settings(cli.config, cli.folder, new)
    cli("admin", "migrate")
    assert schema(old) == schema(new)


def test_a_personal_database_needs_no_migrate_step(release, cli, sgpu):
    (cli.folder / "sgpu").mkdir()
    release.write_database(f"sqlite:///{cli.folder}/sgpu/runs.db")
    release.write_settings(cli.config, cli.folder)
    cli("admin", "migrate")  # the site's own, which is empty
    released = {run_id: job for run_id, job in release.json("database_figures")["jobs"].items() if job["hosts"]}
    for run_id, job in released.items():
        assert job["id"] in sgpu(run_id)
        del job["findings"]  # some rest on the site's cards
    assert differences(released, {run_id: questions.job_figures(sgpu, run_id) for run_id in released}) == []
