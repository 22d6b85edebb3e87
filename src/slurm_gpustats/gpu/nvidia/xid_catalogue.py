"""What each Xid, the NVIDIA driver's error code, means and who should act.

The classes follow the actions that NVIDIA's catalogue of October 2025 gives for each code.
"""

from slurm_gpustats.gpu.words import Blame, Fault

_RERUN = "Run the job again, and tell the admins."
_CARRY_ON = "Nothing; the results are sound."
_REPAIR = "Drain the node and have the card repaired."
_RESET = "Reset the GPU or reboot the node; update the driver if it comes back."
_RESET_WHEN_FREE = "Reset the GPU when it is free."
_IF_AGAIN = "Report it to the vendor if it comes back."
_NVLINK = "Reset the GPU if the kernel log calls it fatal; check the link if it comes back."


def _application(event: str) -> Fault:
    debug = "Debug the code, for example under compute-sanitizer."
    return Fault(event, "application", debug, "Nothing, unless many different programs hit it on one card.")


def _hardware(event: str, admin_action: str = _IF_AGAIN) -> Fault:
    return Fault(event, "hardware", _RERUN, admin_action)


def _driver(event: str, admin_action: str = _RESET) -> Fault:
    return Fault(event, "driver", _RERUN, admin_action)


def _handled(event: str, blame: Blame, admin_action: str = _IF_AGAIN) -> Fault:
    return Fault(event, blame, "Nothing, unless the job failed.", admin_action)


def _consequence(event: str, admin_action: str = "Nothing.") -> Fault:
    return Fault(event, "consequence", "Look at what came before it.", admin_action)


def _notice(event: str) -> Fault:
    return Fault(event, "consequence", "Nothing.", "Nothing.")


def _engines(kind: str, *codes: int) -> dict[int, Fault]:
    """An entry for each engine of a kind. The first code is engine 0's, the second engine 1's, and so on."""
    return {code: _hardware(f"fault in {kind} {number}") for number, code in enumerate(codes)}


_BLAMING_NO_CARD = {
    11: _application("the program sent malformed commands"),
    13: _application("graphics engine exception, as from an index out of bounds"),
    25: _application("the program sent commands that are not allowed"),
    31: _application("memory page fault, as from a bad address"),
    32: _application("corrupt push buffer stream"),
    43: _application("the GPU stopped processing this program"),
    45: _consequence("clean-up after an earlier error or a kill"),
    69: _application("the graphics engine refused a command"),
    80: _application("commands failed their checksum on the way to the GPU"),
    106: _notice("a test message over the management bus"),
    107: _notice("a silent test message over the management bus"),
    154: _consequence("another Xid changed what the GPU needs to recover", "Do what the kernel log's line names."),
    162: _notice("power smoothing is on again"),
}
_FAILURES = {
    8: _driver("work on the GPU stalled and timed out", _IF_AGAIN),
    46: _driver("the GPU timed out and stopped working"),
    48: _hardware("double-bit ECC error", "Reset the GPU or reboot the node."),
    54: _hardware("the card lacks its extra power supply", "Check the card's power cables."),
    60: _driver("fault in the video processor", "Update the driver if it comes back."),
    61: _driver("an internal micro-controller hit a breakpoint"),  # only older drivers raise it
    62: _driver("an internal micro-controller halted"),
    64: _hardware("faulty memory could not be retired or remapped", _REPAIR),
    74: _hardware("NVLink error", _REPAIR),
    78: _driver("a vGPU could not start", "Bring the host's and the guest's drivers to versions that match."),
    79: _hardware("the GPU fell off the bus", _REPAIR),
    94: _hardware("contained ECC error; only this program was hit", _RESET_WHEN_FREE),
    95: _hardware("uncontained ECC error; everything on the GPU was hit", "Reset the GPU now."),
    109: _driver("a switch between programs timed out"),
    110: _hardware("the card's security checks tripped", _RESET),
    119: _driver("the GPU's system processor timed out"),
    120: _driver("the GPU's system processor failed"),
    136: _hardware("an NVLink could not be brought up", "Reset the GPU; check the link's signal if it comes back."),
    140: _hardware("an ECC error that the driver could not recover from", "Reset the GPU; repair it if it comes back."),
    142: _hardware("fault in video encoder 3", "Report it to the vendor."),
    143: _hardware("the GPU could not start up", _RESET),
    151: _driver("confidential computing could not change its keys", "Restart the virtual machine."),
    155: _driver("software reported an NVLink as failed"),
    156: _hardware("a faulty part of the chip was taken out of use", "Reset the GPU."),
    158: _hardware("the GPU timed out beyond recovery", _RESET),
    159: _hardware("fault on the link between CPU and GPU", "Reset the GPU; reboot if unified memory was in use."),
    # NVIDIA names no action for these four, but each is a fatal or an uncorrectable error.
    167: _hardware("PCIe timed out beyond recovery", _RESET),
    169: _driver("the security micro-controller halted"),
    171: _hardware("the double-bit error of Xid 48 was in the main memory", "As for Xid 48."),
    172: _hardware("the double-bit error of Xid 48 was in on-chip memory", "As for Xid 48."),
    **_engines("copy engine", 39, 40, 41, 70, 71, 72, 75, 76, 77, 85, *range(126, 136)),
    **_engines("video decoder", 68, 83, 84, 88, 89, 96, 97, 98),
    **_engines("JPEG decoder", 82, *range(99, 106)),
    **_engines("optical flow engine", 86, 139),
    # Only the kernel log tells these codes' fatal cases from the harmless ones.
    **{
        code: _hardware(f"NVLink 5 error in its {unit} unit", _NVLINK)
        for code, unit in enumerate(("SAW", "RLW", "TLW", "TREX", "NVLPW_CTRL", "NETIR", "MSE"), 144)
    },
}
_HANDLED = {
    37: _handled("the firmware was asked for something that it lacks", "driver", "Check the program if it comes back."),
    38: _handled("the firmware's watchdog ran out", "driver"),
    44: _handled("graphics fault in a switch between programs", "driver"),
    63: Fault("faulty memory was retired or remapped", "hardware", _CARRY_ON, "Watch the card; reset it when free."),
    66: _handled("the driver touched a register that it may not", "driver", "Update the driver if it comes back."),
    67: _handled("an access by the driver failed the firmware's check", "driver"),
    92: Fault("high rate of single-bit ECC errors", "hardware", _CARRY_ON, "Watch the card, and run diagnostics."),
    93: _handled("the card's InfoROM has been written too often", "hardware"),
    121: _handled("error on the chip-to-chip link to the CPU", "hardware"),
    137: _handled("an access over NVLink was not permitted", "driver", "Check the program's use of peer memory."),
    141: _handled("error on CUDA's fast path", "driver"),
    152: _handled("memory fault in the deep learning accelerator", "hardware"),
    153: _handled("the deep learning accelerator timed out", "hardware"),
    157: _handled("a faulty part of the chip could not be taken out of use", "hardware", "Report it to the vendor."),
    160: _handled("a faulty memory channel was marked for repair", "hardware", _RESET_WHEN_FREE),
    161: _handled("a faulty memory channel could not be marked for repair", "hardware", "Run diagnostics."),
    # NVIDIA names no action for the rest, and calls none of them fatal.
    163: _handled("power smoothing has turned off", "hardware"),
    164: _handled("the power smoothing circuit is nearly worn out", "hardware", "Plan to replace the card."),
    165: _handled("the power smoothing circuit is worn out", "hardware", "Replace the card if the site relies on it."),
    166: _handled("confidential traffic reached an NVLink before its encryption was set up", "driver"),
    168: _handled("errors in the card's protected memory leave it with less memory", "hardware"),
    170: _handled("an NVLink interrupt under confidential computing", "driver"),
}
_HANDLED = {code: fault._replace(is_handled=True) for code, fault in _HANDLED.items()}

KNOWN_XIDS = dict(sorted((_BLAMING_NO_CARD | _FAILURES | _HANDLED).items()))
