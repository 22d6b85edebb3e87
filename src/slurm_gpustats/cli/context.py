"""The settings and the sources that a command works with."""

from functools import cached_property

from slurm_gpustats.cli.output import warn
from slurm_gpustats.findings.catalogue import load_checked_settings
from slurm_gpustats.query.defaults import clusters_meant
from slurm_gpustats.query.finder import JobFinder
from slurm_gpustats.query.sources import open_finder
from slurm_gpustats.settings.site import Settings


class Context:
    """Loads the settings and opens the sources, each when it is first used."""

    leading_config: str | None = None
    """The file named before the command, as in `sgpu --config FILE COMMAND`."""

    def __init__(self, config: str | None) -> None:
        self.config = config or self.leading_config

    @cached_property
    def settings(self) -> Settings:
        return load_checked_settings(self.config)

    @cached_property
    def finder(self) -> JobFinder:
        return open_finder(self.settings, self.config, warn)

    def clusters(self, given: list[str] | None) -> list[str]:
        return clusters_meant(self.settings, given)
