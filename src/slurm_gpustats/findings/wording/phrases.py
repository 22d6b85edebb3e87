"""What the wordings of all findings share."""

from typing import Any, NamedTuple

Evidence = dict[str, Any]
_MOST_NAMED = 4


class Words(NamedTuple):
    message: str
    fix: str
    sbatch: str | None = None
    """Only an option that is harmless beside any request. A new request comes from `advice`."""


def some(names: list[str]) -> str:
    """Lists the first few names, and counts the rest."""
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more


def place(seen: Evidence) -> str:
    if "phase" in seen:
        return f'the phase "{seen["phase"]}"'
    label = seen["step"].rpartition(".")[2]
    if not label[0].isdigit():
        return f"the time outside any srun step ({seen['step']})"
    return f"{'steps' if '-' in label else 'step'} {seen['step']} ({seen['step_name']})"
