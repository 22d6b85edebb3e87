"""Where the health page leads, and what it says of a slow card's jobs."""

import re
import time
from html import unescape

import pytest

from slurm_gpustats.demo.faults import add_faults
from slurm_gpustats.model.filters import Filter, Viewer
from slurm_gpustats.model.privacy import Limits, Privacy
from slurm_gpustats.model.queries import LagQuery
from slurm_gpustats.settings.site import Settings
from slurm_gpustats.store import card_loads
from slurm_gpustats.store.reader import Reader
from support.pages import Page


@pytest.fixture
def faults(cli, store):
    cli.use(store)
    users = {f"user{number}": "a" for number in range(1, 8)}
    add_faults(Settings(database=store.url, timezone="UTC"), "test", users, time.time() // 1)


def test_cards_nodes_and_jobs_lead_on(faults, cli, client):
    html, found = client.get("/reports/health").text, cli("report", "health", "--json").json
    links = {text: unescape(link) for link, text in re.findall(r'<a href="([^"]*)">([^<]*)</a>', html)}
    assert f'<h2 id="{links["old2:1"][1:]}">old2:1' in html
    assert "nodes=old5" in links["old5:0"] and "nodes=old4" in links["old4"]
    slow = next(row["jobs"] for row in found["rows"] if row["gpu"] == "old2:1")
    for jobs in (slow, found["failing_nodes"][0]["jobs"]):
        link = next(link for text, link in links.items() if text.startswith(f"{jobs[0]}, {jobs[1]}"))
        assert {row["Job"].text for row in Page(client, f"{link}&limit=50").tables[0].rows} == set(jobs)


def test_a_slow_card_has_its_times_and_all_its_jobs_that_the_caller_may_see(faults, cli, store, monkeypatch):
    def slow():
        [row] = cli("report", "health", "-Nold2", "--json").json["rows"]
        return row["jobs"], row["faults"][0]

    def on_its_node(*who):
        return set(cli(*who, "-Nold2", "-S", "now-9days", "-o", "JobID", "-P", "-n").out.split())

    jobs, fault = slow()
    assert set(jobs) == set(fault["jobs"]) == on_its_node("-a") and len(jobs) > 5
    assert fault["first"] < fault["last"] and "is cut" not in fault["fault"]
    reader = Reader(store.database, lambda: Limits(Privacy({"jobs"}), Viewer(60001)))
    own = reader.lagged_jobs(LagQuery(Filter(), "old2", "GPU-sim-old2-1"))
    assert own and {str(job.job_id) for job in own} == on_its_node("-u", "user1")
    monkeypatch.setattr(card_loads, "_MOST_OWN_RUNS", 3)
    _, cut = slow()
    assert cut["jobs"] == fault["jobs"][-3:] and f"is cut: it covers 3 of those {len(jobs)}" in cut["fault"]
