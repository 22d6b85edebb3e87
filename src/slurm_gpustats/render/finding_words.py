"""How a finding is introduced, alike in text and on a page."""

from slurm_gpustats import units
from slurm_gpustats.findings.catalogue import DEFINITIONS, OTHER_CAUSE
from slurm_gpustats.findings.wait_words import WAIT_WORDS
from slurm_gpustats.model.finding import Finding


def cause_title(key: str, value: object) -> str | None:
    """Returns the plain title for a row's value under this key, if it is a cause, a finding or a reason for waiting."""
    if key in ("cause", "finding") and value in DEFINITIONS:
        return DEFINITIONS[str(value)].title
    if key == "cause" and value == OTHER_CAUSE:
        return "Short idle spells"
    label = WAIT_WORDS[str(value)].label if key in ("cause", "reason") and value in WAIT_WORDS else None
    return label and label[:1].upper() + label[1:]


def in_a_sentence(title: str) -> str:
    """Returns a title without its first capital, unless it starts with a word such as GPU."""
    return title if title[:2].isupper() else title[:1].lower() + title[1:]


def shown_title(finding: Finding) -> str:
    """Returns the words that a finding leads with."""
    return f"Suspected: {in_a_sentence(finding.title)}" if finding.suspected else finding.title


def stake(finding: Finding) -> str:
    """Returns the finding's hours as they follow its title, or an empty text if it has next to none."""
    if finding.gpu_hours < 0.005:
        return ""
    return f" ({units.hours(finding.gpu_hours)} GPU-hours{', not counted as lost' if finding.suspected else ''})"
