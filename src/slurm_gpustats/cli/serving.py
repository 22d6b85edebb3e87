"""What `sgpu admin serve` and `sgpu admin web` both do as they start."""

import signal
import sys

from slurm_gpustats.admin.privacy import known_privacy
from slurm_gpustats.cli import output
from slurm_gpustats.cli.context import Context
from slurm_gpustats.model.privacy import Privacy
from slurm_gpustats.slurm.rights import rights_trouble
from slurm_gpustats.store.locations import serving_url


def prepare(context: Context, url_file: str | None) -> tuple[str, Privacy]:
    """Returns the URL to read by, and what is private at this moment."""
    url = serving_url(context.settings, context.config, url_file)
    privacy = known_privacy(context.settings._replace(database=url), context.config)
    if privacy.hides() and (trouble := rights_trouble()):
        output.warn(trouble)
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(0))
    return url, privacy
