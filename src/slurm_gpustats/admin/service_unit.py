"""Sets up the query service, through which the users of a private site see their own jobs."""

import os
import subprocess

from slurm_gpustats.errors import UnreachableError
from slurm_gpustats.settings.paths import DEFAULT_PATH

UNIT = "sgpu-serve.service"
SYSTEM_UNITS = "/etc/systemd/system"


def unit_folder(settings_file: str) -> str:
    """Only the machine's own site gets its unit into systemd's folder. Any other's lies beside its settings."""
    is_the_machines = settings_file == DEFAULT_PATH and os.geteuid() == 0
    return SYSTEM_UNITS if is_the_machines else os.path.dirname(settings_file)


def start_service(folder: str, is_stale: bool) -> bool:
    """Starts the unit in this folder, now and at boot. Returns False where no running systemd would find it.

    With `is_stale`, a service or portal that is already running has an old password, and is restarted.
    """
    if os.path.abspath(folder) != SYSTEM_UNITS or not os.path.isdir("/run/systemd/system"):
        return False
    restarts = [["try-restart", "sgpu-serve*", "sgpu-web*"]] if is_stale else []
    for words in (["daemon-reload"], *restarts, ["enable", "--now", UNIT]):
        try:
            subprocess.run(["systemctl", *words], check=True, capture_output=True, timeout=120)
        except (OSError, subprocess.SubprocessError):
            raise UnreachableError(
                f"`systemctl {' '.join(words)}` failed, so users cannot see their jobs yet; run it to see why"
            ) from None
    return True
