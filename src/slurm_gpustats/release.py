"""Which release this is, and the commit that it was built from."""

import subprocess
from contextlib import suppress
from functools import cache
from pathlib import Path

from slurm_gpustats import __version__

_PACKAGE = Path(__file__).parent


@cache
def release_name() -> str:
    """Such as "0.3.0 (commit 1a2b3c4d5e6f)"."""
    commit = _commit().strip()
    return f"{__version__} (commit {commit})" if commit else __version__


def _commit() -> str:
    """The build writes it into the wheel. An editable install is run from its checkout, where git knows it."""
    with suppress(OSError):
        if (_PACKAGE.parents[1] / ".git").exists():
            ask = ["git", "rev-parse", "--short=12", "HEAD"]
            return subprocess.run(ask, cwd=_PACKAGE, capture_output=True, text=True).stdout
        return (_PACKAGE / "COMMIT").read_text()
    return ""
