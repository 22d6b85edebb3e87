"""Sends a finished record on its way, whatever state the settings and the spool are in."""

import os
import subprocess

from slurm_gpustats.errors import InputError
from slurm_gpustats.model.node_record import NodeRecord
from slurm_gpustats.node.sampler.memory_file import memory_file
from slurm_gpustats.node.spool.folders import Spool
from slurm_gpustats.node.spool.locks import try_lock
from slurm_gpustats.node.spool.record_file import NODE_RECORD, pack
from slurm_gpustats.node.spool.run_files import RunFiles
from slurm_gpustats.node.spool.wake_fifo import wake
from slurm_gpustats.settings.site import Settings, load_settings
from slurm_gpustats.syslog import Syslog

RECORD_ON_STDIN = "--record-on-stdin"


class RecordSender:
    def __init__(self, settings_path: str, spool_path: str, courier_command: list[str], log: Syslog) -> None:
        self._courier_command = courier_command
        self.log = log
        try:
            self.settings = load_settings(settings_path)
        except InputError as error:
            log.once(f"{error}. Measuring with the defaults; the record waits in the spool")
            self.settings = Settings()
        self.spool = Spool(spool_path, self.settings.spool_limit_mib)

    def finish(self, record: NodeRecord, files: RunFiles) -> None:
        """Posts a run's final record, removes the run's files and calls the courier."""
        try:
            self.spool.create()
            self.spool.post(record.record_id, record)
        except OSError as error:
            self.log_spool_trouble(error)
            self.hand_over(record)
        if files.made_at() is not None:
            files.remove()
        self.call_courier()

    def hand_over(self, record: NodeRecord) -> None:
        """Passes a record that the spool cannot take to a new courier process, which holds it in memory."""
        with open(memory_file("sgpu-record"), "w+b") as file:
            file.write(pack(NODE_RECORD, record))
            file.seek(0)
            _start_detached([*self._courier_command, RECORD_ON_STDIN], stdin=file.fileno())

    def call_courier(self) -> None:
        """Wakes the courier, or starts one. Call it after writing, or a courier that is leaving may miss the work."""
        try:
            lock = try_lock(self.spool.courier_lock)
            if lock is None:
                wake(self.spool.courier_fifo)
            else:
                os.close(lock)
                _start_detached(self._courier_command)
        except OSError as error:
            self.log_spool_trouble(error)

    def log_spool_trouble(self, error: OSError) -> None:
        self.log.once(f"cannot write to the spool {self.spool.path}: {error.strerror or error}", cause="spool")


def _start_detached(command: list[str], stdin: int = subprocess.DEVNULL) -> None:
    subprocess.Popen(command, stdin=stdin, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session=True)
