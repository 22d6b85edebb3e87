import os
import time

import pytest

from slurm_gpustats.gpu.simulated import Load
from slurm_gpustats.query.sources import open_finder
from slurm_gpustats.settings.site import load_settings
from slurm_gpustats.web.access import OwnAccess
from slurm_gpustats.web.app import create_app
from support.measuring import accounted, node_record


@pytest.fixture
def add(cli):
    """Stores a job of the user who runs the tests, which ended `job_id` hours ago."""
    now = round(time.time())

    def add_job(job_id, *loads, start=None, state="COMPLETED", **info):
        info, start = {"uid": os.geteuid()} | info, start or now - 3600 * job_id - 1200
        phases = [load if isinstance(load, list) else [Load(1200, load, 8 * bool(load))] for load in loads]
        if loads:
            cli.store.deliver(node_record(job_id, start=start, seconds=1200, loads=phases, uid=info["uid"]))
        cli.store.sync(accounted(job_id, start, 1200, len(loads) or 1, state, **info))

    return add_job


@pytest.fixture
def new_app(cli):
    def make(token=None):
        settings = load_settings(str(cli.config))
        access = OwnAccess(settings, open_finder(settings, str(cli.config), print).sources, token)
        return create_app(settings, access, ["localhost", "127.0.0.1"])

    return make


@pytest.fixture
def client(new_app):
    return new_app().test_client()
