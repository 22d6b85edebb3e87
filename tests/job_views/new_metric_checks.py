"""test_new_metric.py runs this on a copy of the source that has two more metrics: a gauge and a single number."""

import os

import slurm_gpustats
from slurm_gpustats.query.sources import open_finder
from slurm_gpustats.settings.site import load_settings
from slurm_gpustats.web.access import OwnAccess
from slurm_gpustats.web.app import create_app
from support.gpus import a100
from support.measuring import node_record
from support.store import Store

GAUGE, NUMBER = "graphics_clock_mhz", "top_video_clock_mhz"


def test_every_door_has_them(bench, cli):
    cli.use(Store(os.environ["OLD_DATABASE"]))  # job 1 was stored without them
    for job_id, clock in ((2, 900), (3, 800)):
        gpus = bench.record([a100("GPU-a", util=50, clock1=clock)], 60)
        cli.store.deliver(node_record(job_id, seconds=60, loads=())._replace(gpus=gpus))

    report = " ".join(cli(2, "-v").out.split())
    assert "Graphics clock 907 MHz 907 MHz 907 MHz poll" in report and "Top video clock 1,234 MHz" in report
    listed = cli("-j1,2,3", "-nP", "-oJobID,GrClockMax,VideoTop", "--sort=GrClock")
    assert listed.out.split() == ["3|807|1234", "2|907|1234", "1||"]
    old_list = os.environ["OLD_LIST"].splitlines()
    for line, old in zip(cli("-j1", "-oALL", "--csv").out.splitlines(), old_list, strict=True):
        assert line in (f"{old},{GAUGE}.mean,{GAUGE}.min,{GAUGE}.max,{NUMBER}", f"{old},,,,")
    assert cli(2, "--csv").out.endswith(",907,907,907,1234\n")
    titles = cli(2, "-v", "--csv").out.splitlines()[0].split(",")
    assert titles.index("doubts") < titles.index("vendor") < titles.index(f"{GAUGE}.mean") < titles.index(NUMBER)
    assert "The graphics engine's clock." in cli("explain", "GrClock").out

    settings = load_settings(str(cli.config))
    access = OwnAccess(settings, open_finder(settings, str(cli.config), print).sources, None)
    portal = create_app(settings, access, ["localhost"]).test_client()
    for page in (cli(2, "--html", "-").out, portal.get("/jobs/2").text):
        assert ">Graphics clock<" in page and ">907 MHz<" in page and ">1,234 MHz<" in page
    job, in_list = slurm_gpustats.job(2), cli("-j2", "--json").json["jobs"][0]
    assert job == cli(2, "--json").json["jobs"][0] == portal.get("/api/v1/jobs/2").json["jobs"][0]
    for figures in (job["summary"], job["gpus"][0], in_list["summary"]):
        assert (figures[GAUGE]["mean"], figures[NUMBER]) == (907, 1234)
    assert slurm_gpustats.jobs(ids=2, fields="GrClock") == [{f"{GAUGE}.mean": 907}]

    old = slurm_gpustats.job(1)
    for figures in (old["summary"], old["gpus"][0]):
        assert (figures[GAUGE], figures["unavailable"][GAUGE]["code"]) == (None, "not_recorded")
