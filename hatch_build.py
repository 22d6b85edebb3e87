"""Writes the commit into the wheel, for `sgpu --version`. One with uncommitted changes ends in -dirty."""

import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CommitHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._folder = tempfile.TemporaryDirectory()
        # An editable install follows its checkout, so any commit would soon be wrong.
        if version == "editable" or not (Path(self.root, ".git").exists() and shutil.which("git")):
            return
        describe = ["git", "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
        commit = subprocess.run(describe, cwd=self.root, capture_output=True, text=True).stdout
        if commit:
            Path(self._folder.name, "COMMIT").write_text(commit)
            build_data["force_include"][f"{self._folder.name}/COMMIT"] = "slurm_gpustats/COMMIT"
