"""A made-up year of jobs, for back-testing the advice. What a job needs drifts, jumps and has heavy tails."""

import math
import random

from slurm_gpustats.model.enums import RunSource
from slurm_gpustats.model.figures import Figures
from slurm_gpustats.model.job_info import JobInfo
from slurm_gpustats.model.node_record import Host
from slurm_gpustats.model.runs import RunRow

START, HOUR, DAY, GIB = 1_767_225_600, 3600, 86400, 2**30
USUAL_HOURS = (1, 2, 4, 8, 12, 24, 48, 72, 168)
JUMP_CHANCE, FAILURE_CHANCE = 0.02, 0.06


def simulated_year(seed, names=400):
    chance, job_id = random.Random(seed), 0
    for name in range(names):
        for submit, seconds, peak, limit, memory, state in _runs_of_a_name(chance):
            job_id += 1
            start = submit + round(chance.expovariate(1 / 1800))
            info = JobInfo("test", job_id, start, 0, 1000 + name // 4, name=f"work{name}", node_count=1, state=state)
            info = info._replace(submit=submit, time_limit_seconds=limit, alloc_tres=f"cpu=8,mem={memory // GIB}G")
            host, end = Host(8, seconds, seconds, peak, memory), start + seconds
            yield RunRow(f"r{job_id}", RunSource.HOOK, info, start, end, end, 1, summary=Figures(coverage=1), host=host)


def _runs_of_a_name(chance):
    """Its user asks for a round figure well above the first run's needs, and doubles it whenever a run runs out."""
    seconds = min(24 * HOUR, max(300, chance.lognormvariate(math.log(1.5 * HOUR), 1.2)))
    peak = min(200 * GIB, chance.lognormvariate(math.log(12 * GIB), 1.0))
    time_noise, memory_noise = chance.uniform(0.03, 0.2), chance.uniform(0.01, 0.1)
    limit = HOUR * min((hours for hours in USUAL_HOURS if hours * HOUR >= seconds * chance.uniform(2, 8)), default=168)
    memory = GIB * 2 ** max(2, math.ceil(math.log2(peak * chance.uniform(1.5, 4) / GIB)))
    count = min(1000, round(chance.lognormvariate(3.2, 1.2)) + 1)
    submit = START + chance.uniform(0, 300 * DAY)
    gap = chance.uniform(0.1, 1) * (START + 360 * DAY - submit) / count
    for _ in range(count):
        days = chance.expovariate(1 / gap) / DAY
        submit += days * DAY
        # Work tends to grow: by about half in a year, with a random walk on top.
        seconds *= math.exp(chance.gauss(0.001 * days, 0.02 * math.sqrt(days)))
        peak *= math.exp(chance.gauss(0.001 * days, 0.01 * math.sqrt(days)))
        if chance.random() < JUMP_CHANCE:  # a new data set or model
            seconds, peak = seconds * chance.lognormvariate(0, 0.5), peak * chance.lognormvariate(0, 0.3)
        took, used = seconds * math.exp(time_noise * _heavy(chance)), peak * math.exp(memory_noise * _heavy(chance))
        if chance.random() < FAILURE_CHANCE:
            yield round(submit), min(took, limit) * chance.random(), min(used, memory), limit, memory, "FAILED"
        elif used > memory:
            yield round(submit), min(took, limit) * chance.random(), memory, limit, memory, "OUT_OF_MEMORY"
            memory *= 2
        elif took > limit:
            yield round(submit), limit, used, limit, memory, "TIMEOUT"
            limit *= 2
        else:
            yield round(submit), took, used, limit, memory, "COMPLETED"


def _heavy(chance):
    """Student's t with three degrees of freedom."""
    return max(-30, min(30, chance.gauss(0, 1) / math.sqrt(chance.gammavariate(1.5, 2) / 3)))
