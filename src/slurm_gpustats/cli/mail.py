"""`sgpu-mail`, for Slurm's MailProg: adds the report to the end-of-job mail. The mail is sent whatever goes wrong."""

import os
import subprocess
import sys

from slurm_gpustats.cli.context import Context
from slurm_gpustats.cli.show import Shape, answer_lines
from slurm_gpustats.core.settings import MailSettings
from slurm_gpustats.node.syslog import Syslog
from slurm_gpustats.tasks.mail import ended_job, final_answer
from slurm_gpustats.views.terminal import Terminal


def main() -> None:
    """Slurm calls it as `sgpu-mail -s SUBJECT RECIPIENT`."""
    arguments, program, body = sys.argv[1:], MailSettings().program, ""
    os.environ.setdefault("PATH", "/usr/local/bin:/usr/bin:/bin")  # Slurm gives none
    try:
        context = Context(None)
        program = context.settings.mail.program
        body = _report(context, " ".join(arguments))
    except Exception as error:
        Syslog("mail: ").once(f"sent without a report: {error}")
    try:
        sys.exit(subprocess.run([program, *arguments], input=body.encode()).returncode)
    except OSError as error:
        sys.exit(f"sgpu-mail: cannot run {program}: {error.strerror}; set mail.program")


def _report(context: Context, subject: str) -> str:
    ref = ended_job(os.environ, subject)
    cluster = os.environ.get("SLURM_CLUSTER_NAME")
    answer = ref and final_answer(context.finder, ref, context.clusters([cluster] if cluster else None))
    terminal = Terminal(unicode=False)  # mail programs disagree about other text
    # Some take a line that starts with ~ as a command, and a job's name could be wrapped to one.
    lines = answer_lines(answer, context.settings, Shape(), terminal) if answer else []
    return terminal.finished([f" {line}" if line.startswith("~") else line for line in lines]) if lines else ""
