"""What the callbacks do. The first rank counts for all, and the first rank on each node marks the phases there."""

from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any

from slurm_gpustats import counting, marks

_STEPS = "steps"
_TRAIN, _CHECKPOINT = "train", "checkpoint"
_Hook = Callable[..., None]


def _harmless(hook: _Hook) -> _Hook:
    """Keeps a hook from failing the training, as it would if the library had changed."""

    @wraps(hook)
    def run(*arguments: Any, **named: Any) -> None:
        with suppress(Exception):
            hook(*arguments, **named)

    return run


def _missing_in_last_batch(loader: Any, samples: Any, batch_size: int) -> int:
    """Returns how many samples an epoch's last batch lacks. That is 0 if it is dropped, or the length is unknown."""
    try:
        missing = len(loader) * batch_size - len(samples)
    except TypeError:
        return 0
    return missing if 0 < missing < batch_size else 0


class Reporter:
    """Follows one trainer's phase and running totals."""

    def __init__(self) -> None:
        self._phase: str | None = None
        self._resting_phase: str | None = None
        """The phase to go back to after an evaluation or a checkpoint."""
        self._seen: dict[str, float] = {}
        self._own: dict[str, float] = {}

    def _switch(self, phase: str | None, is_first_on_node: bool) -> None:
        """Changes the phase. With None, the script's own resumes."""
        if is_first_on_node and phase != self._phase:
            if self._phase:
                marks.send(marks.LEAVE, "")
            if phase:
                marks.send(marks.ENTER, phase)
            self._phase = phase

    def _begin(self, so_far: dict[str, float], last_step: float | None, is_first: bool) -> None:
        """Starts counting. A trainer that has resumed from a checkpoint starts with totals above 0."""
        self._resting_phase, self._seen = _TRAIN, so_far
        self._own = {unit: counting.counted(unit) for unit in (_STEPS, "samples", "tokens")}
        if is_first and last_step and last_step > so_far[_STEPS]:
            counting.expect(last_step - so_far[_STEPS], _STEPS)

    def _count(self, unit: str, n: float) -> None:
        if n > 0 and counting.counted(unit) == self._own[unit]:  # else the script counts this unit itself
            counting.progress(n, unit)
            self._own[unit] = counting.counted(unit)

    def _count_up_to(self, unit: str, running_total: float) -> None:
        self._count(unit, running_total - self._seen[unit])
        self._seen[unit] = running_total

    def _end(self, is_first_on_node: bool) -> None:
        self._resting_phase = None
        self._switch(None, is_first_on_node)


def _lightning_switch(phase: str | None) -> _Hook:
    """Returns a hook that begins this phase or, with None, goes back to what came before."""

    def hook(self: Reporter, trainer: Any, *_: Any, **__: Any) -> None:
        self._switch(phase or self._resting_phase, trainer.local_rank == 0)

    return _harmless(hook)


class LightningHooks(Reporter):
    on_validation_start, on_test_start, on_predict_start = map(_lightning_switch, ("validate", "test", "predict"))
    on_validation_end = on_test_end = on_predict_end = on_train_batch_start = _lightning_switch(None)

    @_harmless
    def on_train_start(self, trainer: Any, module: Any) -> None:
        # The last step is not known if something may stop the training early, or the script steps by itself.
        may_stop = any(hasattr(each, "patience") or hasattr(each, "time_remaining") for each in trainer.callbacks)
        last_step = None if may_stop or not module.automatic_optimization else trainer.estimated_stepping_batches
        self._begin({_STEPS: trainer.global_step}, last_step, trainer.is_global_zero)
        self._switch(_TRAIN, trainer.local_rank == 0)

    @_harmless
    def on_train_batch_end(self, trainer: Any, module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        if trainer.is_global_zero:
            self._count_up_to(_STEPS, trainer.global_step)
            loader = trainer.train_dataloader
            size = getattr(loader, "batch_size", None)
            if size and not hasattr(trainer.strategy, "device_mesh"):  # there, several ranks share a batch
                missing = _missing_in_last_batch(loader, loader.sampler, size)
                size -= missing if missing and batch_idx + 1 == len(loader) else 0
                self._count("samples", size * trainer.world_size)

    @_harmless
    def on_save_checkpoint(self, trainer: Any, *_: Any, **__: Any) -> None:
        if self._resting_phase:  # no hook follows the writing, so it lasts until the next batch
            self._switch(_CHECKPOINT, trainer.local_rank == 0)

    @_harmless
    def on_train_end(self, trainer: Any, *_: Any, **__: Any) -> None:
        self._end(trainer.local_rank == 0)

    on_exception = on_train_end


class TrainerHooks(Reporter):
    _earlier_batches = 0
    """Those of the present step. An epoch's last step can have fewer than the others."""

    @_harmless
    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        last_step = None if "EarlyStoppingCallback" in (state.stateful_callbacks or ()) else state.max_steps
        so_far = {_STEPS: state.global_step, "tokens": state.num_input_tokens_seen}
        self._begin(so_far, last_step, state.is_world_process_zero)
        self._switch(_TRAIN, state.is_local_process_zero)

    @_harmless
    def on_substep_end(self, *_: Any, **__: Any) -> None:
        self._earlier_batches += 1

    @_harmless
    def on_step_end(self, args: Any, state: Any, control: Any, train_dataloader: Any = None, **_: Any) -> None:
        batches, self._earlier_batches = self._earlier_batches + 1, 0
        if state.is_world_process_zero:
            self._count_up_to(_STEPS, state.global_step)
            self._count_up_to("tokens", state.num_input_tokens_seen)
            if not getattr(args, "parallelism_config", None):  # there, several ranks share a batch
                size, dataset = args.train_batch_size * args.world_size, getattr(train_dataloader, "dataset", None)
                missing = 0 if state.epoch % 1 else _missing_in_last_batch(train_dataloader, dataset, size)
                self._count("samples", batches * size - missing)
        self.on_epoch_end(args, state, control)

    @_harmless
    def on_epoch_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """Trainer has no hook before an evaluation or a checkpoint, but its flags say what comes next."""
        phase = _CHECKPOINT if control.should_save and self._resting_phase else self._resting_phase
        self._switch("evaluate" if control.should_evaluate else phase, state.is_local_process_zero)

    on_evaluate = on_save = on_step_begin = on_epoch_end

    @_harmless
    def on_prediction_step(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._switch("evaluate", state.is_local_process_zero)

    @_harmless
    def on_predict(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
        self._switch(self._resting_phase, state.is_local_process_zero)

    @_harmless
    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._end(state.is_local_process_zero)
