"""Runs the site's `notify.program` for each warning, cancel, alert and brake.

It works from the stored actions, after a pass has done all else. So nothing that the policy does can depend on it.
"""

import json
import os
import signal
import subprocess
import tempfile
from contextlib import suppress

from slurm_gpustats.admin.trust import program_weakness
from slurm_gpustats.job_views.actions import action_row
from slurm_gpustats.model.actions import Action, ActionKind, Evidence, Outcome
from slurm_gpustats.model.job_info import JobInfo
from slurm_gpustats.policy import history, letters
from slurm_gpustats.policy.site import Site

_KINDS = (ActionKind.WARN, ActionKind.CANCEL, ActionKind.ALERT, ActionKind.BRAKE)
_RECENT_SECONDS = 3600.0
_CALL_SECONDS = 10.0
_PASS_SECONDS = 15.0  # no call begins after this, and the next pass makes those that are left


def call_program(site: Site) -> list[str]:
    """Calls the program once for each recent action that it has not had. Returns why calls failed."""
    program, deadline = site.settings.notify.program, site.stopwatch() + _PASS_SECONDS
    if program is None:
        return []
    now, failures = site.clock(), []
    recent = site.log.since(now - _RECENT_SECONDS, *_KINDS, ActionKind.PROGRAM)
    keys = {each.key for each in recent}
    for action in (each for each in recent if _is_news(each, now)):
        key = history.key_for(ActionKind.PROGRAM, JobInfo(), action.key)
        if key in keys:
            continue
        if site.stopwatch() > deadline:
            break
        new = Action(key, site.clock(), ActionKind.PROGRAM, Outcome.UNCONFIRMED, None, action.run_id, action.info)
        for call in site.log.claim([new], lambda new, stored: all(each.key != new.key for each in stored)):
            failure = _run(program, action)
            outcome = Outcome.FAILED if failure else Outcome.DONE
            site.log.update([call._replace(outcome=outcome, evidence=Evidence(note=failure))])
            failures += [failure] if failure else []
    return failures


def _is_news(action: Action, now: float) -> bool:
    """A cancel counts once it is done. The others count even if their mail has failed, but not while it is sent."""
    if action.kind == ActionKind.CANCEL:
        return action.outcome == Outcome.DONE
    return action.kind in _KINDS and (action.outcome == Outcome.DONE or not history.stands(action, now))


def _run(program: str, action: Action) -> str | None:
    """Returns why the call failed, if it did."""
    weakness = program_weakness(program) if os.geteuid() == 0 else None
    if weakness:
        return f"{program} was not run, since {weakness}; {weakness.cure}"
    event = {"event": action.kind, "text": letters.one_line(action), **action_row(action)}
    with tempfile.TemporaryFile() as given:  # a pipe would block if the program did not read it
        given.write(json.dumps(event).encode() + b"\n")
        given.seek(0)
        try:
            # Its stderr goes to our log. It is not stored, since it may hold a webhook's secret.
            process = subprocess.Popen([program], stdin=given, stdout=subprocess.DEVNULL, cwd="/", process_group=0)
        except OSError as error:
            return f"cannot run {program}: {error.strerror}"
        try:
            status = process.wait(_CALL_SECONDS)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            with suppress(subprocess.TimeoutExpired):  # a process on a file system that hangs cannot be killed
                process.wait(1)
            return f"{program} did not finish within {_CALL_SECONDS:g} s"
    return f"{program} failed with exit status {status}" if status else None
