"""Callbacks with which Lightning and Hugging Face's Trainer report their progress and phases.

We depend on neither library. A callback's class is made from the library's own base class when it is asked for.
"""

import os
from importlib import import_module
from typing import Any

from slurm_gpustats.frameworks.hooks import LightningHooks, Reporter, TrainerHooks
from slurm_gpustats.marks import fifos

LIGHTNING_VARIABLE = "SGPU_LIGHTNING"


def trainer_callback() -> Any:
    """Returns a callback for Hugging Face's Trainer, which counts its steps and samples and marks its phases."""
    return _callback(TrainerHooks, "transformers", "TrainerCallback")


def lightning_callbacks(package: str = "lightning.pytorch") -> list[Any]:
    """Lightning's entry point. It adds no callback outside a measured job, or if the user has turned it off."""
    is_off = os.environ.get(LIGHTNING_VARIABLE, "").strip().lower() in ("0", "off", "no", "false")
    return [] if is_off or not any(map(os.path.exists, fifos())) else [_callback(LightningHooks, package, "Callback")]


def pytorch_lightning_callbacks() -> list[Any]:
    """The same for a script that imports Lightning under its older name, which has classes of its own."""
    return lightning_callbacks("pytorch_lightning")


def _callback(hooks: type[Reporter], package: str, base: str) -> Any:
    # pickle cannot find this class by its name, and a spawned rank gets its trainer through pickle.
    members = {"__reduce__": lambda _: (_callback, (hooks, package, base))}
    return type("SgpuProgress", (hooks, getattr(import_module(package), base)), members)()
