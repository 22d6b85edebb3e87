"""What each Xid, the NVIDIA driver's error code, means and who should act."""

from typing import Literal, NamedTuple

Fault = Literal["application", "hardware", "driver", "consequence", "unclassified"]


class Xid(NamedTuple):
    event: str
    fault: Fault
    user_action: str
    admin_action: str


_DEBUG = "Debug the code, for example under compute-sanitizer."
_IF_MANY = "Nothing, unless many different programs hit it on one card."
_RERUN = "Run the job again, and tell the admins."
_CARRY_ON = "Nothing; the results are sound."
_REPAIR = "Drain the node and have the card repaired."
_RESET = "Reset the GPU or reboot the node; update the driver if it comes back."

KNOWN_XIDS = {
    13: Xid("graphics engine exception, as from an index out of bounds", "application", _DEBUG, _IF_MANY),
    31: Xid("memory page fault, as from a bad address", "application", _DEBUG, _IF_MANY),
    32: Xid("corrupt push buffer stream", "hardware", _RERUN, "Check the PCIe link and the card's seating."),
    38: Xid("driver firmware error", "driver", _RERUN, _RESET),
    43: Xid("the GPU stopped processing this program", "application", _DEBUG, _IF_MANY),
    45: Xid("clean-up after an earlier error or a kill", "consequence", "Look at what came before it.", "Nothing."),
    48: Xid("double-bit ECC error", "hardware", _RERUN, "Reset the GPU or reboot the node."),
    61: Xid("an internal micro-controller hit a breakpoint", "driver", _RERUN, _RESET),
    62: Xid("an internal micro-controller halted", "driver", _RERUN, _RESET),
    63: Xid("faulty memory was retired or remapped", "hardware", _CARRY_ON, "Watch the card; reset it when free."),
    64: Xid("faulty memory could not be retired or remapped", "hardware", _RERUN, _REPAIR),
    68: Xid("video decoder exception", "hardware", _RERUN, _RESET),
    74: Xid("NVLink error", "hardware", _RERUN, _REPAIR),
    79: Xid("the GPU fell off the bus", "hardware", _RERUN, _REPAIR),
    92: Xid("high rate of single-bit ECC errors", "hardware", _CARRY_ON, "Watch the card, and run diagnostics."),
    94: Xid("contained ECC error; only this program was hit", "hardware", _RERUN, "Reset the GPU when it is free."),
    95: Xid("uncontained ECC error; everything on the GPU was hit", "hardware", _RERUN, "Reset the GPU now."),
    119: Xid("the GPU's system processor timed out", "driver", _RERUN, _RESET),
    120: Xid("the GPU's system processor failed", "driver", _RERUN, _RESET),
}
# The card dealt with these itself, so they warn but do not fail it.
HANDLED_XIDS = frozenset({63, 92})

_UNCLASSIFIED = Xid("an unclassified driver error", "unclassified", "Tell the admins.", "See NVIDIA's Xid catalogue.")


def describe_xid(code: int) -> Xid:
    return KNOWN_XIDS.get(code, _UNCLASSIFIED)
