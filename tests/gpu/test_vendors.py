"""A vendor that is only an entry in the registry is heard in every report, and NVIDIA is not."""

import re
import subprocess
import sys
from types import SimpleNamespace

import pytest

from slurm_gpustats.gpu import vendors
from slurm_gpustats.gpu.device import Identity, ListedDevice
from slurm_gpustats.gpu.simulated import Load, Script, SimulatedCard, SimulatedDriver
from slurm_gpustats.gpu.vendor import Vendor
from slurm_gpustats.gpu.words import Fault, VendorWords
from slurm_gpustats.model.cards import CardRecord
from slurm_gpustats.node.hooks import hook_script
from slurm_gpustats.node.sampler.clock import VirtualClock
from slurm_gpustats.node.sampler.discovery import Discovery
from slurm_gpustats.node.sampler.replay import replay
from slurm_gpustats.store.card_writer import deliver_cards
from support.measuring import SETTINGS, START, node_record
from support.store import Store

# For NVIDIA, code 31 is the program's fault and 79 the card's. Here it is the other way round.
FAULTS = {
    31: Fault("the anvil cracked", "hardware", "Duck.", "Order a new anvil."),
    79: Fault("the fuse was lit too early", "application", "Count to ten first.", "Nothing."),
}
WORDS = VendorWords("Acme", "AcmeKit", "acme-smi", "ACME_DEVICES", "ACME_DEBUG=1", "Oops", FAULTS)
RULES = SimpleNamespace(VISIBLE_VARIABLE="ACME_DEVICES")
ACME = Vendor("acme", WORDS, RULES, lambda: False, lambda: SimulatedDriver([]), lambda bench, seconds: iter(()))
NVIDIAS_WORDS = re.compile("xid|cuda|nvidia|nccl|nvml", re.IGNORECASE)


@pytest.fixture
def acme(monkeypatch):
    monkeypatch.setitem(vendors.VENDORS, "acme", ACME)


@pytest.fixture
def store(tmp_path):
    return Store(f"sqlite:///{tmp_path}/sgpu.db")


def deliver(store, job_id, *loads):
    card = SimulatedCard(Script(f"ACME-{job_id}", list(loads)))
    card.identity = card.identity._replace(vendor="acme")
    gpu = replay(card, "n1", "0", VirtualClock(START), 600, SETTINGS)
    store.deliver(node_record(job_id, loads=())._replace(gpus=[gpu]))


def flowing(result):
    return " ".join(result.out.split())


def test_its_words_are_in_a_jobs_report_and_in_health(acme, cli, store):
    cli.use(store)
    deliver(store, 7, Load(300, 90, 8, xid=31), Load(300, 90, 8, xid=79))
    deliver(store, 8, Load(600))
    faulty, unused = flowing(cli("7", "--verbose")), flowing(cli("8", "--verbose"))
    health = cli("report", "health", f"-Suts{START:.0f}", "--json").json["rows"]
    assert "The program raised Oops 79 on n1:0: the fuse was lit too early." in faulty
    assert "Health: failure (Oops 31)" in faulty
    assert "built for AcmeKit" in unused
    assert not NVIDIAS_WORDS.search(faulty + unused)
    assert [(row["health"], row["problems"], row["cure"]) for row in health] == [
        ("failure", ["Oops 31", "Oops 79"], "Order a new anvil.")
    ]
    assert cli("-j", "7", "-o", "Health", "-Pn").out.split() == ["failure"]  # a list loads no GPUs
    assert "the anvil cracked" in cli("explain", "oops", "31").out
    assert [gpu["vendor"] for gpu in cli("7", "--json").json["jobs"][0]["gpus"]] == ["acme"]


def test_a_vendor_of_a_later_release_gets_neutral_words(cli, store):
    cli.use(store)
    deliver(store, 7, Load(600, 90, 8, xid=31))
    report = flowing(cli("7", "--verbose"))
    assert "GPU error 31, 1 time" in report
    assert not NVIDIAS_WORDS.search(report)


def test_a_card_keeps_its_vendor_from_the_driver_to_the_database(monkeypatch, store):
    identity = Identity("ACME-1", "ACME-1", vendor="acme")
    monkeypatch.setattr(Discovery, "_list", lambda self, freed: None)  # the listing would start a process
    discovery = Discovery()
    discovery.cards = [ListedDevice(identity)]
    with store.database.connect() as connection:
        deliver_cards(connection, CardRecord(discovery.inventory("test", "n1", START), []))
    assert store.sql("SELECT uuid, vendor FROM cards") == [("ACME-1", "acme")]


def test_a_node_uses_the_vendor_whose_driver_it_has(monkeypatch):
    present = ACME._replace(is_present=lambda: True)
    monkeypatch.setattr(vendors, "VENDORS", {"absent": ACME, "present": present})
    assert vendors.local_vendor.__wrapped__() is present  # past its cache
    monkeypatch.setenv(vendors.DEMO_VARIABLE, "[]")
    assert vendors.local_vendor.__wrapped__().name == "nvidia"


@pytest.mark.parametrize(("devices", "has_gpus"), [("0", True), ("NoDevFiles", False), ("", False)])
def test_the_hooks_know_its_variable(acme, devices, has_gpus):
    prolog = hook_script("prolog", "python", "settings", "spool")
    function = re.search(r"(?ms)^has_gpus\(\).*?^}", prolog)[0]
    status = subprocess.run(["/bin/sh", "-c", f"{function}; has_gpus"], env={"ACME_DEVICES": devices}).returncode
    assert (status == 0, '"ACME_DEVICES=${ACME_DEVICES-}"' in prolog) == (has_gpus, True)


def test_a_faults_text_needs_no_driver():
    code = "import sys; from slurm_gpustats.gpu.vendors import words_of; print(words_of('nvidia').fault(79).event)"
    lines = subprocess.check_output([sys.executable, "-c", f"{code}; print('pynvml' in sys.modules)"], text=True)
    assert lines.splitlines() == ["the GPU fell off the bus", "False"]
