"""Checks that users can see what Slurm shows them, and no more."""

import os
import socket
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from slurm_gpustats.admin.privacy import can_serve, known_privacy, open_files
from slurm_gpustats.admin.service_unit import SYSTEM_UNITS, UNIT
from slurm_gpustats.errors import InputError, SgpuError
from slurm_gpustats.model.diagnosis import Check, failed, passed, warned
from slurm_gpustats.model.privacy import Privacy
from slurm_gpustats.service.client import ServiceClient
from slurm_gpustats.settings.paths import DEFAULT_PATH
from slurm_gpustats.settings.site import Settings, socket_path
from slurm_gpustats.slurm.private_data import slurm_privacy


def check_privacy(settings: Settings, config: str) -> Iterator[Check]:
    privacy, folder = known_privacy(settings, config), os.path.dirname(os.path.abspath(config))
    install = "sgpu admin install" + ("" if config == DEFAULT_PATH else f" --dir {folder}")
    with suppress(InputError):  # the check of the database names a URL that cannot be understood
        files = open_files(settings, config)
        yield _privacy(settings, privacy, files, install)
        if can_serve(settings, config) and not files:
            yield _service(socket_path(settings, config), privacy, install)
    yield from _units()


def _privacy(settings: Settings, privacy: Privacy, files: list[str], install: str) -> Check:
    if privacy.values and files:
        message = f"{privacy}, but any user can read all jobs by {' and '.join(files)}"
        return failed("privacy", message, f"Run `{install}`, which closes that and changes any password in it.")
    if privacy.doubt:
        return warned("privacy", f"users see only their own jobs until Slurm answers: {privacy.doubt}", "Mend Slurm.")
    if settings.private is False and (slurms := slurm_privacy()).values:
        message = f"in Slurm, {slurms}, but private = false shows them to everyone"
        return warned("privacy", message, f"Unless you mean that, remove the setting and run `{install}`.")
    return passed("privacy", str(privacy) if settings.private is not None else f"{privacy}, as they are in Slurm")


def _service(path: str, privacy: Privacy, install: str) -> Check:
    with socket.socket(socket.AF_UNIX) as probe, suppress(OSError):
        probe.connect(path)
        try:
            ServiceClient(path, None, lambda warning: None).about()
        except SgpuError as error:
            cure = f"If its password or its release is an old one, run `systemctl restart {UNIT}`."
            return failed("service", f"the query service cannot answer: {error}", cure)
        return passed("service", f"the query service answers on {path}")
    cure = f"Run `{install}`. If that has been done, see `systemctl status {UNIT}`."
    if not privacy.values:
        cure = f"Enable {UNIT}, which `sgpu admin install --units DIR` writes."
    return failed("service", f"users can read only through the query service, and none listens on {path}", cure)


def _units() -> Iterator[Check]:
    for unit in sorted(Path(SYSTEM_UNITS).glob("sgpu-*.service")):
        with suppress(OSError):
            if "ProtectHome=yes" in unit.read_text(errors="replace").splitlines():
                cure = f"Run `sgpu admin install --units {SYSTEM_UNITS}`, reload systemd, and restart the unit."
                yield failed("units", f"{unit} has ProtectHome=yes, which keeps it from using TLS to PostgreSQL", cure)
                return
