"""What a finding means, from its definition: for `sgpu explain`, and as rows of the docs' tables."""

from slurm_gpustats.findings.catalogue import DEFINITIONS, THRESHOLDS
from slurm_gpustats.settings.site import FindingSettings

_SOURCE = "the job's figures; a site can change these limits under [findings] in its settings"


def finding_entry(code: str, settings: FindingSettings) -> dict[str, str]:
    """Returns what `sgpu explain` says of a finding, with these settings' thresholds in its text."""
    numbers = {key: value for key, value in settings._asdict().items() if isinstance(value, int | float)}
    numbers |= {key: threshold.of(settings) for key, threshold in THRESHOLDS.items()}
    values, finding = {key: _with_unit(key, value) for key, value in numbers.items()}, DEFINITIONS[code]
    entry = {"name": code, "label": finding.title, "means": finding.means.format_map(values), "is_not": finding.is_not}
    return entry | {
        "user_action": finding.user_action,
        "source": _SOURCE,
        "at_stake": finding.at_stake.format_map(values),
    }


def manual_rows(code: str) -> list[str]:
    """Returns a finding's row in docs/researchers/findings.md, and then its rows in docs/admins/settings.md."""
    entry = finding_entry(code, FindingSettings())
    rows = [f"| `findings.{key}` | `{default:g}` | {means} |" for key, default, means in DEFINITIONS[code].thresholds]
    return ["| `{name}` | {label} | {means} | {at_stake} |".format_map(entry), *rows]


def _with_unit(key: str, value: float) -> str:
    """Writes a threshold in the unit that its key ends in. It is not rounded, as a measured figure would be."""
    if key.endswith("_seconds"):
        return f"{value:,.10g} s" if value % 60 else f"{value / 60:,.0f} min"
    return f"{value:g}%" if key.endswith("_percent") else f"{value:g}"
