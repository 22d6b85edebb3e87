"""Finds out why there is no data, and says what cures it."""

from slurm_gpustats.admin.doctor import data_checks, node_checks, policy_checks, privacy_checks, slurm_checks
from slurm_gpustats.admin.doctor.trial import trial_job
from slurm_gpustats.admin.site import Site, short_host_name
from slurm_gpustats.errors import InputError
from slurm_gpustats.findings.catalogue import load_checked_settings
from slurm_gpustats.model.diagnosis import Check, Diagnosis, failed, passed
from slurm_gpustats.settings.paths import settings_path


def diagnose(config: str | None, node: str | None, job_options: list[str] | None) -> Diagnosis:
    """Runs the checks. Unless `job_options` is None, it also submits a trial job with those sbatch options."""
    path = settings_path(config)
    try:
        settings = load_checked_settings(path)
    except InputError as error:
        return Diagnosis([failed("settings", str(error), "Mend the file, or run `sgpu admin install`.")], None, [])
    site = Site()
    node = node or site.this_node() or short_host_name()
    gpu_check, gpus = node_checks.check_gpus(settings, site, node)
    checks: list[Check] = [
        passed("settings", f"{path} is sound"),
        *node_checks.check_hook_files(path, settings),
        *slurm_checks.check_slurm(site, path),
        *privacy_checks.check_privacy(settings, path),
        *policy_checks.check_exemptions(settings),
        *policy_checks.check_addresses(settings),
        *policy_checks.check_program(settings),
        gpu_check,
        *node_checks.check_spool(settings),
        *data_checks.check_database(settings, site, path),
    ]
    if job_options is not None:
        checks.append(trial_job(settings, job_options))
    return Diagnosis(checks, node, gpus)
