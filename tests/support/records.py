"""Records built directly, for tests of the arithmetic. No sampler, driver or database takes part."""

from slurm_gpustats.accounting.credit import credit
from slurm_gpustats.model.enums import Ending, GpuMode, ReadingSource, ReasonCode, RunSource
from slurm_gpustats.model.figures import Figures, Gauge, Reason, XidCount
from slurm_gpustats.model.job_info import JobInfo
from slurm_gpustats.model.metrics import UTIL
from slurm_gpustats.model.node_record import Gpu, NodeRun
from slurm_gpustats.model.runs import RecordedRun

HOUR = 3600
DAY = 24 * HOUR
KWH = 3_600_000
START = 1_767_225_600  # 2026-01-01 00:00 UTC

LOST = Reason(ReasonCode.GPU_LOST, "it fell off the bus")
DIED = Reason(ReasonCode.SAMPLER_DIED, "the sampler died")
UNSUPPORTED = Reason(ReasonCode.NOT_SUPPORTED, "the card does not say")


def gauge(mean, seconds=HOUR, **fields):
    return Gauge(mean, 0, 100, seconds, ReadingSource.RING)._replace(**fields)


def xids(*codes):
    """A code that is given twice happened twice."""
    return {str(code): XidCount(codes.count(code), START, START) for code in codes}


def gpu(util=None, seconds=HOUR, **fields):
    """A whole card on n1, at `util` percent for `seconds`. It takes the fields of both Gpu and Figures."""
    figures = {name: fields.pop(name) for name in Figures._fields if name in fields}
    if util is not None:
        figures = {"coverage": 1.0} | figures | {"gauges": {UTIL: gauge(util, seconds)} | figures.get("gauges", {})}
    return Gpu("n1", "0", figures=Figures(**figures))._replace(**fields)


def mig_slice(fraction, util=None, seconds=HOUR, **fields):
    return gpu(util, seconds, mode=GpuMode.MIG, fraction=fraction, **fields)


def shard(util=None, seconds=HOUR, **fields):
    """A part of a card that has four shards."""
    return gpu(util, seconds, **{"shared": True, "shards": 4} | fields)


def node_run(node="n1", start=0, seen=HOUR, ending=Ending.EPILOG, **fields):
    """Its times are seconds after START."""
    return NodeRun(node, None if start is None else START + start, START + seen, ending, **fields)


def recorded(gpus, seconds=HOUR, node_runs=None, source=RunSource.HOOK, run_id="r1", **info):
    """Unless `node_runs` says otherwise, each GPU's node saw the run from START to its end."""
    if node_runs is None:
        node_runs = [node_run(node, seen=seconds) for node in dict.fromkeys(each.node for each in gpus)]
    return RecordedRun(run_id, source, JobInfo(**{"cluster": "c", "job_id": 7} | info), node_runs=node_runs, gpus=gpus)


def credited(gpus, seconds=HOUR, **more):
    return credit(recorded(gpus, seconds, **more))
