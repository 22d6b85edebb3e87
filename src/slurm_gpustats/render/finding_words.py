"""How a finding is introduced, alike in text and on a page."""

from slurm_gpustats import units
from slurm_gpustats.model.finding import Finding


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
