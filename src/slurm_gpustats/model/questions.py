"""The question that the policy puts to a job's nodes just before a cancel, and a sampler's answer."""

from typing import NamedTuple

from slurm_gpustats.model.node_record import NodeRun

LAG_SECONDS = 2.0
"""An answer's newest reading is at most this much older than the question's arrival at the sampler."""


class Question(NamedTuple):
    """Asks one node whether a job's GPUs are idle now."""

    cluster: str
    node: str
    job_id: int
    asker: str
    """Names the pass, so that two passes at once do not overwrite each other's questions."""
    nonce: str
    """New each time. An answer that repeats it was made after the question, whatever any clock says."""


class Answer(NamedTuple):
    """What a sampler read on its node after it had got a question."""

    nonce: str
    node_run: NodeRun | None = None
    """None if the sampler did not answer, and the courier did so in its place."""
    idle_since: float | None = None
    """The seconds into the run from which all its GPUs on the node are proven idle."""
    doubt: str | None = None
    """Why the job must be spared, if it must."""
