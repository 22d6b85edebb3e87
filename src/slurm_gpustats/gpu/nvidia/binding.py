"""Imports nvidia-ml-py without ctypes.util.

The binding imports one function from there and, on Linux, never calls it. That would bring tempfile, shutil and three
compressors into every sampler.
"""

import sys
from importlib import import_module
from types import ModuleType

_UNUSED = "ctypes.util"


def import_binding() -> None:
    if _UNUSED in sys.modules or "pynvml" in sys.modules:
        return
    stand_in = sys.modules[_UNUSED] = ModuleType(_UNUSED)
    vars(stand_in)["find_library"] = lambda name: import_module(_UNUSED).find_library(name)
    try:
        import pynvml  # noqa: F401
    except (ImportError, RecursionError):
        pass  # a binding that needs the real module as it loads gets it at the caller's own import
    finally:
        del sys.modules[_UNUSED]
