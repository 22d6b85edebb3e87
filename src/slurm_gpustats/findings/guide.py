"""What each finding means, for `sgpu explain`. The figures are the settings' defaults."""

from typing import NamedTuple


class Guide(NamedTuple):
    label: str
    means: str
    is_not: str
    user_action: str


_FEED = "Feed it faster: more data-loader workers, larger batches, data on local disk."
_FOR_THE_ADMINS = "Tell the admins."

# fmt: off
GUIDES = {
    "never_used": Guide(
        "No GPU was used", "The job held GPUs, and none of them did any work beyond brief blips.",
        "Raised for time that was not measured.",
        "Check that the program finds the GPU. If it needs none, ask for none. Release an idle salloc."),
    "unused_gpus": Guide(
        "Some GPUs were never used", "Some of the job's GPUs worked, and the others never did.",
        "Raised for GPUs that rested for only part of the job.",
        "Ask for fewer, or start one process for each GPU. `sgpu advise JOBID` gives the request."),
    "spare_gpus": Guide(
        "GPUs were spare in a step", "In a step or a phase, some GPUs did nothing while others worked.",
        "A sign that the rest of the job needs fewer.",
        "Spread that work over all the GPUs, or run it as a smaller job of its own."),
    "slow_start": Guide(
        "Slow start", "Work on the GPUs began only after 3 min and 5% of the job.", "Time in the queue.",
        "Download, unpack and prepare in a job without GPUs."),
    "idle_tail": Guide(
        "Idle at the end", "Nothing ran for the last 3 min and 5% of the job.",
        "A hang: a job that was killed while it still held GPU memory gets possible_hang.",
        "Make the job exit when its GPU work ends, and move later steps to a job without GPUs."),
    "mostly_idle": Guide(
        "Mostly idle", "Gaps of a minute or more between uses make up 25% of the job.", "Raised for short pauses.",
        "Run the GPU parts as batch jobs, and release the GPU in between."),
    "stalls": Guide(
        "Stalls", "Recurring pauses make up 15% of the time from the first use to the last.",
        "Raised for one pause, or for suspended time.",
        "Load data ahead of need, and write checkpoints less often or in the background."),
    "low_utilization": Guide(
        "Low utilisation", "While the GPUs worked, a kernel ran under 35% of the time.",
        "Idle time, which has findings of its own.", _FEED),
    "cpu_bound": Guide(
        "Held back by its cores", "Utilisation was low while a node's cores were 90% busy.",
        "Mended by cores alone, if the program does not use more of them.",
        "Ask for more cores, and raise the number of data-loader workers to match."),
    "taking_turns": Guide(
        "GPUs take turns", "Several GPUs add up to about one, and each works while the others wait.",
        "A sign that one GPU would do: the model may not fit it.",
        "Use pipeline parallelism with micro-batches, tensor parallelism or FSDP."),
    "imbalance": Guide(
        "Uneven work", "The busiest and the least busy GPU differ by 30 points of utilisation.",
        "Raised for GPUs that were never used.", "Split data and layers evenly, with one process for each GPU."),
    "busy_but_shallow": Guide(
        "Busy, on little of the chip", "Utilisation was 70% or more, and SM activity under 30%.",
        "Known on cards without profiling counters.",
        "Use larger batches or fused kernels, or run several tasks on one GPU."),
    "waiting_on_peers": Guide(
        "GPUs wait for each other",
        "GPUs read as busy at low power, or at much less than one other, as they do while they wait in a collective.",
        "Certain: very light kernels look the same.", "Look for a slow rank or a slow network."),
    "possible_hang": Guide(
        "Possible hang",
        "A GPU read as busy at low power for 10 unbroken minutes, or the job was killed while it held GPU memory and "
        "did nothing.",
        "Proof of a hang. Reports count its hours as suspected.",
        "Read the end of the job's output, and look for a deadlock or a dead rank."),
    "oversized_gpu": Guide(
        "A smaller GPU would do", "The job did not fill the chip, and its peak fits a smaller card or MIG slice here.",
        "A promise of the same speed.", "Try the smaller GPU. `sgpu advise JOBID` gives the request."),
    "near_memory_limit": Guide(
        "Nearly full", "A GPU held 95% of its memory while working.", "A fault: some frameworks reserve it all.",
        "If it runs out, lower the batch size or ask for a larger GPU."),
    "oversized_request": Guide(
        "Asked for far too much", "A completed job used under 10% of its cores, host memory or time limit.",
        "About the GPUs.", "Ask for less. `sgpu advise JOBID` gives the request."),
    "throttled": Guide(
        "Slowed down", "Heat, a hardware brake or a low power limit held a GPU's clock down.", "Your doing.",
        f"{_FOR_THE_ADMINS} Do not trust the run's timings."),
    "hardware_fault": Guide(
        "Hardware fault", "A GPU was lost, or had a hardware or driver Xid or a double-bit ECC error.", "Your doing.",
        f"{_FOR_THE_ADMINS} Check the results, and run the job again."),
    "application_fault": Guide(
        "Fault in the program", "The driver reported an Xid of a kind that programs cause.",
        "Usually the card's fault.", "`sgpu explain` with the Xid's number says what to look for."),
    "incomplete_data": Guide(
        "Too little was measured", "Utilisation is known for under 80% of the job, so its use is not judged.",
        "A sign that the job was idle.", "If it happens often, ask an admin to run `sgpu admin doctor`."),
    "wrong_gpu": Guide(
        "Ran on another GPU", "The job's processes ran on a GPU outside its allocation.",
        "Counted as idleness: the job's figures are unknown.", "Do not set CUDA_VISIBLE_DEVICES yourself."),
    "out_of_memory": Guide(
        "Out of host memory", "Slurm killed the job, or one of its steps, at its limit for host memory.",
        "About the GPU's memory.", "Raise --mem. `sgpu advise JOBID` gives the request."),
    "timed_out": Guide(
        "Out of time", "The job was still at work when it reached its time limit.",
        "Raised where its work had stopped, since more time would not help.",
        "Raise --time, or write checkpoints and resume from them."),
    "restarts": Guide(
        "Restarts", "A requeue cut earlier runs of the job short.", "A loss, if the job resumed from a checkpoint.",
        "Write checkpoints at intervals. A requeue does not send the signal of --signal."),
}
# fmt: on


def cause_in_words(cause: str) -> str:
    """A sentence on a cause of lost hours, for readers who do not know its code."""
    if cause not in GUIDES:
        return "The GPUs were idle in spells too short to have one cause."
    return f"{GUIDES[cause].label}."
