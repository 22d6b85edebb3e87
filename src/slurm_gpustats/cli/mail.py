"""`sgpu-mail`, for Slurm's MailProg: adds the report to the end-of-job mail. The mail is sent whatever goes wrong."""

import os
import subprocess
import sys

from slurm_gpustats.cli.context import Context
from slurm_gpustats.job_views.results import results_lines
from slurm_gpustats.query.ended_job import ended_job, final_results
from slurm_gpustats.render.terminal import MAIL, mail_body
from slurm_gpustats.settings.site import MailSettings
from slurm_gpustats.slurm.hook_environment import job_info
from slurm_gpustats.syslog import Syslog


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
    job = job_info(os.environ)
    clusters = context.clusters([job.cluster] if job.cluster else None)
    results = ref and final_results(context.finder, ref, job.uid, clusters)
    return mail_body(results_lines(results, context.settings, MAIL)) if results else ""
