"""Real Unix users ask a real service, and Slurm says who coordinates what."""

import itertools
import json
import pwd
import re
import subprocess
import time

import pytest

from slurm_gpustats.gpu.simulated import Load
from slurm_gpustats.settings.site import Settings
from slurm_gpustats.web.app import create_app
from support import machine, web
from support.measuring import accounted, node_record
from support.store import Store

pytestmark = pytest.mark.slurm
# Accounts that every Debian has.
OWNER, OTHER, COORDINATOR, OPERATOR, LISTED = "daemon", "bin", "sys", "games", "man"


def uid(name):
    return pwd.getpwnam(name).pw_uid


@pytest.fixture
def private(cluster, slurm_site):
    cluster.use_hooks(None)
    for order in (
        "add account lab",
        f"add user {OWNER},{OTHER},{COORDINATOR},{OPERATOR} account=lab",
        f"add coordinator account=lab names={COORDINATOR}",
        f"modify user {OPERATOR} set adminlevel=operator",
    ):
        cluster.run("sacctmgr", "-i", *order.split(), check=False)
    database = slurm_site.folder / "sgpu.db"
    database.chmod(0o600)
    slurm_site.configure(f'private = true\n[service]\nadmins = ["{LISTED}"]')
    store, start = Store(f"sqlite:///{database}"), time.time() - 1200
    for job_id, user, account in ((9001, OWNER, "lab"), (9002, OTHER, "lab"), (9003, OTHER, "elsewhere")):
        labels = {"uid": uid(user), "user": user, "account": account, "work_dir": f"/w/{job_id}"}
        store.deliver(node_record(job_id, f"g{job_id}", start, 1200, ([Load(1200, xid=79)],), None, **labels))
    store.sync(
        accounted(9004, start, uid=uid(OTHER), user=OTHER, account="elsewhere", array_job_id=9004, array_task_id=1)
    )
    with slurm_site.service():
        yield slurm_site


def test_each_sees_their_own_in_every_command(private):
    everything = {9001, 9002, 9003}
    visible = {OWNER: {9001}, OTHER: {9002, 9003}, COORDINATOR: {9001, 9002}, "nobody": set()}
    for user, jobs in (visible | dict.fromkeys((OPERATOR, LISTED, "root"), everything)).items():
        commands = ["-a -S now-1days", "-j 9001,9002,9003 -v --csv", "report idle", "report idle --running"]
        for command in [*commands, "report health -P", "admin export", "-a -Snow-1days --html -"][
            : 7 if user in visible else 1
        ]:
            out = private.sgpu(*command.split(), uid=uid(user)).stdout.partition("<script>")[0]
            assert {job_id for job_id in everything if re.search(rf"(?<![\w.]){job_id}\b", out)} == jobs, (
                user,
                command,
            )
        for report in ("users", "accounts"):
            hours = sum(row["measured_gpu_hours"] for row in private.rows(report, uid=uid(user)))
            assert hours == pytest.approx(len(jobs) / 3)
    for user, runs in ((OWNER, 0), (OTHER, 1)):  # a folder is as private as its job
        assert len(private.rows("cost", "-a", "--workdir=/w/9002", "--by=name", uid=uid(user))) == runs
    assert [job["job_id"] for job in private.jobs("watch", uid=uid(OWNER))] == [9001]
    script = (
        "import slurm_gpustats as s; print([j['id'] for j in s.jobs(all_users=True, start='now-1days')]); s.job(9002)"
    )
    command = machine.as_user(uid(OWNER), [str(private.venv / "bin/python"), "-c", script])
    done = subprocess.run(command, env=private.environment(), cwd="/", capture_output=True, text=True)
    assert (done.stdout, "JobNotFoundError" in done.stderr) == ("['9001']\n", True)


def test_anothers_job_looks_like_one_that_does_not_exist(cluster, private):
    pending = cluster.submit("--hold", "--gres=gpu:1", uid=uid(OTHER))
    run_id = private.jobs(9002)[0]["run_id"]
    for hidden, absent in (("9002", "9999"), ("9004_1", "9999_1"), (run_id, "r" + "a" * 15), (str(pending), "9999")):
        for command in ("{}", "{} --json", "compare 9001 {}", "watch {} --once", "{} --timeline"):
            seen = [private.sgpu(*command.format(each).split(), uid=uid(OWNER), status=1) for each in (hidden, absent)]
            assert (seen[0].stdout, seen[0].stderr.replace(hidden, absent)) == (seen[1].stdout, seen[1].stderr)
    assert "pending" in private.sgpu(pending, uid=uid(OTHER)).stdout
    private.sgpu("compare", 9001, 9002, uid=uid(COORDINATOR))
    private.sgpu("admin", "inventory", "--node", "n1")
    for report in ("nodes", "cluster"):
        assert OTHER not in json.dumps(private.rows(report, uid=uid(OWNER)))


def test_each_sees_their_own_on_every_route_of_the_portal_behind_nginx(private):
    everything = {9001, 9002, 9003}
    visible = {"nobody": set(), OWNER: {9001}, COORDINATOR: {9001, 9002}, OPERATOR: everything}
    lists = ["/jobs?user=all", "/jobs?user=all&format=csv", "/api/v1/jobs?user=all", "/reports/idle"]
    others = ["/", "/cluster", "/reports", "/static/page.css", "/reports/idle?running=1", *web.report_paths("lab")]
    others.append("/explain/never_used")
    of_one = ["/jobs/{}", "/api/v1/jobs/{}", "/compare?a={0}&b={0}"]
    routes = create_app(Settings(), None, None).url_map
    walked = {routes.bind("").match(path.format(1).partition("?")[0])[0] for path in lists + others + of_one}
    assert walked == {rule.endpoint for rule in routes.iter_rules()}
    with web.behind_nginx(private, visible) as port:
        for user, jobs in visible.items():
            headers = web.signed_in(user) | {"X-Remote-User": "root"}
            for path in lists + others:
                status, text, _ = web.get(port, f"/gpu{path}", **headers)
                shown = {job_id for job_id in everything if re.search(rf"(?<![\w.]){job_id}\b(?!\.\d)", text)}
                assert status in (200, 302) and (shown == jobs if path in lists else shown <= jobs), (user, path)
                assert ("elsewhere" not in text or user == OPERATOR) and not re.search(r'(href|src)="/(?!gpu/)', text)
            for job_id, path in itertools.product(everything, of_one):
                seen, absent = (web.get(port, f"/gpu{path.format(each)}", **headers) for each in (job_id, 9999))
                is_hidden = (seen.status, seen.text.replace(str(job_id), "9999")) == (404, absent.text)
                assert seen.status == 200 if job_id in jobs else is_hidden, (user, path, job_id)
        assert web.get(port, "/gpu/jobs", X_Remote_User="root").status == 401
