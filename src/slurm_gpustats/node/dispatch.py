"""Sends a finished record on its way, whatever state the settings and the spool are in."""

import os

from slurm_gpustats.core.errors import InputError
from slurm_gpustats.core.records import NodeRecord
from slurm_gpustats.core.settings import Settings, load_settings
from slurm_gpustats.core.spawn import spawn
from slurm_gpustats.node.claim import Claim
from slurm_gpustats.node.envelope import NODE_RECORD, pack
from slurm_gpustats.node.spool import Spool, courier_command
from slurm_gpustats.node.syslog import Syslog

FROM_STDIN = "--record-on-stdin"


class Dispatch:
    def __init__(self, settings_path: str, spool_path: str, log: Syslog) -> None:
        self._settings_path = settings_path
        self.log = log
        try:
            self.settings = load_settings(settings_path)
        except InputError as error:
            log.once(f"{error}. Measuring with the defaults; the record waits in the spool")
            self.settings = Settings()
        self.spool = Spool(spool_path, self.settings.spool_limit_mib)

    def finish(self, record: NodeRecord, claim: Claim) -> None:
        try:
            self.spool.create()
            self.spool.post(record.record_id, record)
        except OSError as error:
            self.log_spool_trouble(error)
            self.hand_over(record)
        if claim.made_at() is not None:
            claim.remove()
        self.call_courier()

    def hand_over(self, record: NodeRecord) -> None:
        """With no room on disk, a courier of its own takes the record in memory."""
        with open(os.memfd_create("sgpu-record"), "w+b") as file:
            file.write(pack(NODE_RECORD, record))
            file.seek(0)
            spawn([*courier_command(self._settings_path, self.spool.path), FROM_STDIN], stdin=file.fileno())

    def call_courier(self) -> None:
        try:
            self.spool.call_courier(self._settings_path)
        except OSError as error:
            self.log_spool_trouble(error)

    def log_spool_trouble(self, error: OSError) -> None:
        self.log.once(f"cannot write to the spool {self.spool.path}: {error.strerror or error}", cause="spool")
