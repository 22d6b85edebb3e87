"""Where the settings and the service's socket are. It imports nothing of ours, so `sgpu JOBID` can start quickly."""

import os

DEFAULT_PATH = "/etc/sgpu/sgpu.toml"


def settings_path(given: str | None) -> str:
    return given or os.environ.get("SGPU_CONFIG") or DEFAULT_PATH


def reader_url_path(given: str | None) -> str:
    """The root-only file with the URL that the service and the portal read by. It lies beside the settings."""
    return os.path.join(os.path.dirname(os.path.abspath(settings_path(given))), "reader.url")


def usual_socket(given: str | None) -> str:
    """The socket, unless the settings name another. `given` is the settings file that was named, if any."""
    path = os.path.abspath(settings_path(given))
    return os.path.join("/run/sgpu" if path == DEFAULT_PATH else os.path.dirname(path), "sgpu.sock")
