"""What the demo's portal needs besides the history: a cluster that goes on reporting, and a log of the visitor's."""

import io
import os
import threading
import time
from pathlib import Path

from slurm_gpustats.demo.history import Present, advanced
from slurm_gpustats.model.cards import CardRecord
from slurm_gpustats.model.filters import Filter
from slurm_gpustats.settings.site import Settings
from slurm_gpustats.standalone import personal
from slurm_gpustats.standalone.import_logs import LogOptions, import_log
from slurm_gpustats.store.card_writer import deliver_cards
from slurm_gpustats.store.locations import open_for_writing
from slurm_gpustats.store.reader import Reader

_REPORT_SECONDS = 60
_LOG_MINUTES = 90


def keep_reporting(settings: Settings, present: Present) -> None:
    """Has the nodes report once a minute, for as long as this process lasts."""

    def loop(present: Present) -> None:
        while True:
            time.sleep(_REPORT_SECONDS)
            present = report(settings, present, time.time() // 1)

    threading.Thread(target=loop, args=[report(settings, present, time.time() // 1)], daemon=True).start()


def report(settings: Settings, present: Present, now: float) -> Present:
    """Stores what each node would report at this time. Those outside `present` have no jobs any more."""
    database = open_for_writing(settings)
    others = [card for card in Reader(database).cards(Filter()).cards if card.node not in present.card_hours]
    with database.connect() as connection:
        deliver_cards(connection, CardRecord([card._replace(seen=now, held=0.0) for card in others], []))
    return advanced(settings, present, now)


def add_own_log(settings: Settings, folder: Path) -> None:
    """Imports a workstation's log. This process then has a personal database in the folder, in place of the user's."""
    os.environ["XDG_DATA_HOME"] = str(folder)
    start, lines = time.time() - 2 * 60 * _LOG_MINUTES, ["timestamp, name, utilization.gpu [%], memory.used [MiB]"]
    for minute in range(_LOG_MINUTES):
        moment = time.strftime("%Y/%m/%d %T", time.localtime(start + 60 * minute))
        lines.append(f"{moment}, Simulated RTX 4090, {0 if minute < 25 else 80 + minute % 7} %, 9000 MiB")
    log = io.BytesIO("\n".join([*lines, ""]).encode())
    personal.save(import_log("workstation.csv", log, LogOptions(), settings).record, settings)
