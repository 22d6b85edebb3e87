"""The installed portal under its real servers. tests/service/test_privacy.py has the site's, behind nginx."""

import json
import re
import subprocess
import time
from urllib.parse import urlsplit

import pytest

from support import machine, web
from support.measuring import node_record
from support.store import Store


@pytest.fixture
def site(site):
    machine.need("setpriv", root=True)
    record = node_record(start=time.time() - 900, uid=machine.NOBODY, user="nobody")
    Store(f"sqlite:///{site.folder}/sgpu.db").deliver(record)
    return site


def test_a_users_own_prints_one_address_and_needs_its_token(site):
    with web.running(site.command("web", uid=machine.NOBODY), env=site.environment(), cwd="/") as process:
        address = urlsplit(process.stdout.readline())
        assert address.hostname == "127.0.0.1"
        assert web.get(address.port, "/api/v1/jobs").status == 401
        assert web.get(address.port, "/api/v1/jobs", X_Remote_User="root").status == 401
        jobs = json.loads(web.get(address.port, f"/api/v1/jobs?{address.query}").text)["jobs"]
        assert [job["id"] for job in jobs] == ["7"]
        assert "choose another" in site.sgpu("web", "--port", address.port, status=2).stderr
        process.terminate()
        assert (process.stdout.read(), process.wait()) == ("", 0)


def test_only_the_proxy_can_open_the_sites_socket(site):
    with web.site_portal(site, 'proxy_group = "www-data"\nhosts = ["gpu.example"]') as path:
        connect = [site.venv / "bin/python", "-c", f"import socket; socket.socket(socket.AF_UNIX).connect('{path}')"]
        stranger = subprocess.run(machine.as_user(machine.NOBODY, connect), capture_output=True, text=True)
        assert "PermissionError" in stranger.stderr
        asked = [("gpu.example", "nobody"), ("gpu.example", ""), ("gpu.example", "no-such"), ("other", "nobody")]
        assert [web.get(path, "/", Host=host, X_Remote_User=user).status for host, user in asked] == [
            200,
            401,
            403,
            400,
        ]
    assert not path.exists()


def test_the_ondemand_app_runs_under_passenger_as_its_user(site):
    machine.need("passenger")
    app, own = site.folder / "app", site.folder / "own"
    site.sgpu("admin", "install", "--ondemand", app)
    own.mkdir(mode=0o700)
    subprocess.run(["chown", "nobody", own], check=True)
    command = ["passenger", "start", app, "--engine=builtin", "--app-type=wsgi", "--startup-file=passenger_wsgi.py"]
    command += [f"--python={app}/bin/python", f"--socket={own}/app.sock", f"--pid-file={own}/pid"]
    command += [f"--log-file={own}/log", f"--instance-registry-dir={own}", "--no-install-runtime"]
    command += ["--disable-security-update-check", "--disable-anonymous-telemetry"]
    environment = site.environment(PATH=machine.PATH, HOME=own, TMPDIR=own)
    with web.running(machine.as_user(machine.NOBODY, command), env=environment, cwd=app):
        machine.wait_for((own / "app.sock").exists)
        page = web.get(own / "app.sock", "/jobs")
        assert (page.status, ">7</a>" in page.text, "<span>nobody</span>" in page.text) == (200, True, True)
        assert web.get(own / "app.sock", re.search(r'href="(/static/page.css.*?)"', page.text)[1]).status == 200
