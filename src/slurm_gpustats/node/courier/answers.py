"""Carries the policy's questions from the database to this node's samplers, and their answers back."""

import os
import time
from contextlib import suppress
from typing import Any

from slurm_gpustats.model.questions import Answer, Question
from slurm_gpustats.node.sampler.job_context import node_name
from slurm_gpustats.node.spool.folders import Spool
from slurm_gpustats.node.spool.run_files import RunFiles, list_run_files
from slurm_gpustats.slurm.hook_environment import job_info
from slurm_gpustats.store.questions import JobOnNode, questions_about, store_answers

_SAMPLER_SECONDS = 4.0


def answer_questions(connection: Any, spool: Spool) -> bool:
    """Returns whether the policy is asking about a job here. If so, its next question is only moments away."""
    running = _running_jobs(spool)
    questions = questions_about(connection, list(running))
    waiting: dict[JobOnNode, list[Question]] = {}
    for question in (question for question, is_answered in questions.items() if not is_answered):
        waiting.setdefault((question.cluster, question.node, question.job_id), []).append(question)
    # The samplers are asked only after the questions have been read, so one answer serves all about its job.
    nonce, deadline = os.urandom(8).hex(), time.monotonic() + _SAMPLER_SECONDS
    for job in waiting:
        running[job].ask(nonce)
    while waiting:
        time.sleep(0.05)
        is_late = time.monotonic() > deadline
        for job in list(waiting):
            answer = running[job].answer_to(nonce)
            if answer or is_late:
                store_answers(
                    connection, waiting.pop(job), answer or Answer(nonce, doubt="the job's sampler did not answer")
                )
    return bool(questions)


def _running_jobs(spool: Spool) -> dict[JobOnNode, RunFiles]:
    running = {}
    for files in list_run_files(spool.live):
        with suppress(OSError):  # it has just ended
            if files.stopped_at() is None and not files.is_stale():
                environment = files.environment()
                info = job_info(environment)
                running[(info.cluster or "").lower(), node_name(environment), info.job_id or 0] = files
    return running
