"""Where Slurm's settings are, and which cluster this machine belongs to."""

import os
from collections.abc import Mapping

_USUAL_PLACES = ("/etc/slurm/slurm.conf", "/run/slurm/conf/slurm.conf", "/etc/slurm-llnl/slurm.conf")


def find_slurm_conf(environment: Mapping[str, str]) -> str:
    return environment.get("SLURM_CONF") or next(filter(os.path.exists, _USUAL_PLACES), _USUAL_PLACES[0])


def local_cluster() -> str | None:
    """The ClusterName in slurm.conf, in lower case as Slurm keeps it, or None.

    Every query calls this, so it only scans the file and follows no Include.
    """
    try:
        with open(find_slurm_conf(os.environ), errors="replace") as file:
            for line in file:
                key, _, value = line.partition("#")[0].partition("=")
                if key.strip().lower() == "clustername" and value.split():
                    return value.split()[0].strip('"').lower()
    except OSError:
        pass
    return None
