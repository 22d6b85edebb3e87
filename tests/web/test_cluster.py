"""What Cluster now says of each card, and to whom."""

import re
import time

import pytest

from slurm_gpustats.gpu.simulated import Load
from slurm_gpustats.model.cards import Card, CardRecord
from slurm_gpustats.model.filters import Viewer
from slurm_gpustats.model.health import Condition, Drain
from slurm_gpustats.model.privacy import Limits, Privacy
from slurm_gpustats.query.finder import Sources
from slurm_gpustats.settings.site import load_settings
from slurm_gpustats.store.card_writer import deliver_cards
from slurm_gpustats.store.node_health import store_drains
from slurm_gpustats.store.reader import Reader
from slurm_gpustats.web.access import OwnAccess
from slurm_gpustats.web.app import create_app
from support.measuring import node_record
from support.web import words

DAY = 86400


@pytest.fixture
def now(cli, store):
    """Four nodes have a card each. The first job has idled for ten minutes, and the second has only just begun."""
    cli.use(store)
    now = round(time.time())
    idling = [Load(600, 90, 8), Load(600, 0, 8)]
    store.deliver(node_record(71, "n1", now - 1200, 1200, [idling], None, uid=4321, user="vera"))
    store.deliver(node_record(60, "n2", now - DAY))
    begun = node_record(72, "n2", now - 5, 5, [0], None)
    store.deliver(begun._replace(gpus=[begun.gpus[0]._replace(uuid=None, card_uuid=None)]))
    for job_id, node, days, load in ((73, "n3", 9, 0), (74, "n4", 0.5, 90)):
        fault = node_record(job_id, node, now - days * DAY, 600, [[Load(600, 90, 8, xid=79)]], uid=4321, user="vera")
        store.deliver(fault, node_record(job_id + 10, node, now - days * DAY + 900, 600, [load]))
    cards = [
        Card(
            f"GPU-n{number}-0", f"n{number}", "test", 0, seen=now, read_at=now, held=float(number == 1), util_percent=0
        )
        for number in (1, 2, 3, 4)
    ]
    with store.database.connect() as connection:
        deliver_cards(connection, CardRecord(cards, []))
    return now


def cards_on(client, path="/cluster"):
    return [words(card) for card in re.findall(r"(?s)<li>(.*?)</li>", client.get(path).text)]


def test_a_card_names_its_holder_and_is_faulty_until_it_has_worked_again(now, store, client):
    idle, begun, faulty, mended = cards_on(client)
    assert idle.startswith("GPU 0 idle 71 vera, idle since ") and "(10 min)" in idle
    assert (begun, mended) == ("GPU 0 held 72 u", "GPU 0 free")
    assert faulty.startswith("GPU 0 faulty Xid 79: the GPU fell off the bus since")
    page = client.get("/cluster").text
    assert "Job 71" in client.get(re.search(r'href="([^"]*)">71<', page)[1].replace("&amp;", "&")).text
    assert cards_on(client, re.search(r'href="([^"]*state=faulty[^"]*)"', page)[1].replace("&amp;", "&")) == [faulty]
    worn = node_record(90, "n4", now - 900, 600, [90])
    store.deliver(worn._replace(gpus=[worn.gpus[0]._replace(at_end=Condition(remap_failed=True))]))
    assert "faulty a faulty row of memory" in cards_on(client)[3]


def drain(store, now, end=None):
    with store.database.connect() as connection:
        store_drains(connection, "test", [Drain("test", f"n{n}", now - 99, end, "DRAIN", "x") for n in (1, 3, 4)], now)


def test_a_drained_nodes_sound_card_is_not_free_until_the_drain_ends(now, store, client):
    drain(store, now)
    assert [card.split()[2] for card in cards_on(client)] == ["idle", "held", "faulty", "drained"]
    assert cards_on(client, "/cluster?state=drained") == ["GPU 0 drained"]
    drain(store, now, now - 9)
    assert cards_on(client)[3] == "GPU 0 free"


def test_pages_say_what_an_xid_means_and_programs_get_what_they_did(now, client):
    for page, data in (("/reports/nodes", "/reports/nodes?format=csv"), ("/jobs/74", "/api/v1/jobs/74")):
        assert "Xid 79: the GPU fell off the bus" in words(client.get(page).text)
        assert "79" in client.get(data).text and "Xid 79: the" not in client.get(data).text


def test_anothers_private_job_is_not_named_but_its_fault_counts(now, cli, store):
    drain(store, now)  # which is private too
    reader = Reader(store.database, lambda: Limits(Privacy({"jobs"}), Viewer(1000)))
    settings = load_settings(str(cli.config))
    client = create_app(settings, OwnAccess(settings, Sources(reader, lambda: None), None), None).test_client()
    assert cards_on(client) == ["GPU 0 idle a private job", "GPU 0 held 72 u", "GPU 0 faulty", "GPU 0 free"]


def test_a_card_is_faulty_while_its_driver_asks_for_a_recovery(now, store, client):
    def run(job_id, ago, load, at_start, at_end):
        record = node_record(job_id, "n4", now - ago, 600, [load])
        conditions = {"at_start": Condition(recovery_action=at_start), "at_end": Condition(recovery_action=at_end)}
        store.deliver(record._replace(gpus=[record.gpus[0]._replace(**conditions)]))
        return cards_on(client)[3]

    assert run(90, 9000, 90, "reset the GPU", "none") == "GPU 0 free"
    first = run(91, 7800, 90, "none", "reset the GPU")
    assert first.startswith("GPU 0 faulty the driver asks to reset the GPU since") and first.endswith("(2.0 h)")
    assert run(92, 3000, 0, "reset the GPU", None) == first  # a later job does not make the fault any newer
    assert run(93, 900, 90, "none", "none") == "GPU 0 free"
