"""The window, the forms and the list's total, which all pages share."""

import csv
import re
import time
from datetime import UTC, date, datetime

import pytest

from slurm_gpustats.web.window import presets

MIDNIGHT = int(datetime(2026, 9, 22, tzinfo=UTC).timestamp())


def ids(client, query):
    return [job["id"] for job in client.get(f"/api/v1/jobs?{query}").json["jobs"]]


@pytest.fixture
def far_from_the_site(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "America/Los_Angeles")
        time.tzset()
        yield
    time.tzset()


def test_the_last_day_counts_in_the_sites_zone(add, client, far_from_the_site):
    add(1, 0, start=MIDNIGHT - 1800)
    add(2, 0, start=MIDNIGHT + 1800)
    for window, jobs in {
        "first_day=2026-09-21&last_day=2026-09-21": ["1"],
        "first_day=2026-09-21&last_day=2026-09-22": ["2", "1"],
        "start=2026-09-21&end=2026-09-22": ["1"],
        "start=2026-09-22&end=2026-09-22": ["2"],
    }.items():
        assert ids(client, window) == jobs
        hours = pytest.approx(len(jobs) / 3, rel=0.01)
        assert client.get(f"/api/v1/reports/users?{window}").json["total"]["gpu_hours"] == hours
        assert client.get(f"/api/v1/reports/demand?{window}").json["total"]["held_gpu_hours"] == hours


def test_a_jobs_times_are_in_the_sites_zone_on_pages_alone(cli, add, client, far_from_the_site):
    add(1, 90, start=MIDNIGHT + 1800)
    for path in ("/jobs/1", "/jobs?first_day=2026-09-22"):
        assert "2026-09-22 00:30" in client.get(path).text
    assert "2026-09-21 17:30" in cli("1").out


def test_the_presets():
    assert {name: [str(day)[5:] for day in days] for name, days in presets(date(2026, 3, 4)).items()} == {
        "Today": ["03-04", "03-04"],
        "This week": ["03-02", "03-04"],
        "Last week": ["02-23", "03-01"],
        "This month": ["03-01", "03-31"],
        "Last month": ["02-01", "02-28"],
        "7 days": ["02-26", "03-04"],
        "30 days": ["02-03", "03-04"],
        "90 days": ["12-05", "03-04"],
        "365 days": ["03-05", "03-04"],
    }


@pytest.mark.parametrize(
    ("path", "field", "words"),
    [
        ("/jobs?first_day=2026-09-22&last_day=2026-09-21", "last_day", "before the first"),
        ("/jobs?state=DONE", "state", "DONE"),
        ("/reports/users?first_day=2026-02-30", "first_day", "2026-02-30"),
        ("/reports/users?start=soon", "first_day", "soon"),
        ("/reports/users?by=colour", "by", "colour"),
        ("/reports/cost?workdir=paper", "workdir", "starting with /"),
    ],
)
def test_a_mistake_keeps_the_form_and_stands_beside_its_field(client, path, field, words):
    page = client.get(f"{path}&user=kept")
    [label] = [each for each in re.findall(r"(?s)<label.*?</label>", page.text) if f'name="{field}"' in each]
    assert (page.status_code, words in label, 'value="kept"' in page.text) == (400, True, True)


def test_the_list_sorts_by_the_hours_lost_in_its_days_and_sums_all_that_match(cli, store, add, new_app):
    cli.use(store)
    add(1, 0, start=MIDNIGHT - 900)  # a quarter of it lies in the window
    add(2, 0, 0, start=MIDNIGHT + 3600)
    add(3, 0, start=MIDNIGHT + 7200)
    add(4, start=MIDNIGHT + 9000)  # not measured
    client, day = new_app().test_client(), "first_day=2026-09-22&last_day=2026-09-22"
    assert ids(client, f"{day}&sort=-lost_gpu_hours") == ["2", "3", "1", "4"]
    assert ids(client, f"{day}&sort=lost_gpu_hours") == ["1", "3", "2", "4"]
    foot = client.get(f"/jobs?{day}&sort=-lost_gpu_hours&limit=1").text.partition("<tfoot>")[2]
    assert re.findall(r">([^<>\s][^<>]*)</td>", foot) == ["3 more", "0.42", "Total", "1.1"]
    listed = cli("-S", "2026-09-01", "-o", "JobID,LostHours", "--sort", "-LostHours", "--csv").out
    rows = list(csv.DictReader(listed.splitlines()))
    assert [row["lost_gpu_hours"][:4] for row in rows] == ["0.66", "0.33", "0.33", ""]
    [job] = cli("-j", "2", "-o", "+LostHours", "--json").json["jobs"]
    assert job["lost_gpu_hours"] == pytest.approx(2 / 3, rel=0.01)
