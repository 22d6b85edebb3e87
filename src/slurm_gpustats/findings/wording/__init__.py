"""What each finding says of its evidence, and its fix."""

from slurm_gpustats.findings.wording import faults, idleness, request, underuse
from slurm_gpustats.findings.wording.phrases import place
from slurm_gpustats.model.finding import Finding
from slurm_gpustats.settings.site import FindingSettings
from slurm_gpustats.units import percent

_WORDS = idleness.WORDS | underuse.WORDS | request.WORDS | faults.WORDS
_NEARLY_ALL_PERCENT = 90


def worded(finding: Finding, settings: FindingSettings) -> Finding:
    """Returns the finding with its message and fix filled in, and the site's own advice and link added."""
    words = _WORDS[finding.code](finding.evidence)
    fix = idleness.interactive_fix(finding.evidence) if finding.evidence.get("interactive") else words.fix
    return finding._replace(
        message=words.message + _where(finding),
        fix=" ".join(filter(None, (fix, settings.text.get(finding.code)))),
        sbatch=words.sbatch and f"#SBATCH {words.sbatch}",
        link=settings.links.get(finding.code),
    )


def _where(finding: Finding) -> str:
    """The sentence that names the step or the phase."""
    share = finding.evidence.get("place_percent")
    if share is None or finding.code == "spare_gpus":
        return ""
    how_much = "That" if share >= _NEARLY_ALL_PERCENT else f"Of the hours lost, {percent(share)}"
    return f" {how_much} was in {place(finding.evidence)}."
