"""What of the callbacks can be checked without the libraries. tests/frameworks/real has the rest."""

import pickle
import sys
from importlib.metadata import entry_points
from types import SimpleNamespace

import pytest

from slurm_gpustats import counting
from slurm_gpustats.frameworks.hooks import LightningHooks, TrainerHooks


@pytest.mark.parametrize("package", ["lightning.pytorch", "pytorch_lightning"])
def test_the_entry_point_adds_a_callback_only_in_a_measured_job(package, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, package, SimpleNamespace(Callback=SimpleNamespace))
    monkeypatch.setenv("SGPU_MARKS", str(tmp_path / "marks"))
    factory = entry_points(group=f"{package}.callbacks_factory")["sgpu"].load()
    assert factory() == []
    (tmp_path / "marks").touch()
    [callback] = pickle.loads(pickle.dumps(factory()))
    assert (isinstance(callback, SimpleNamespace), callback.on_train_start(None, None)) == (True, None)
    monkeypatch.setenv("SGPU_LIGHTNING", "0")
    assert factory() == []


def test_a_unit_that_the_script_counts_itself_is_left_to_it(monkeypatch):
    monkeypatch.setattr(counting, "_counters", {})
    args = SimpleNamespace(train_batch_size=4, gradient_accumulation_steps=2, world_size=3)
    state = SimpleNamespace(global_step=0, max_steps=5, num_input_tokens_seen=0, stateful_callbacks={})
    state.is_world_process_zero, state.is_local_process_zero, hooks = True, False, TrainerHooks()
    hooks.on_train_begin(args, state, None)
    for step in range(1, 6):
        state.global_step, state.epoch = step, step / 10
        counting.progress()
        hooks.on_substep_end(args, state, None)
        hooks.on_step_end(args, state, None)
    assert (counting.counted("steps"), counting.counted("samples")) == (5, 120)


class Loader(SimpleNamespace):
    def __len__(self):
        return self.batches


@pytest.mark.parametrize(("batches", "sampler", "samples"), [(3, range(10), 40), (2, range(10), 32), (3, iter([]), 48)])
def test_lightning_counts_a_short_last_batch_as_it_is(monkeypatch, batches, sampler, samples):
    """Two ranks make two epochs. The second loader drops its last batch, and the third has data of unknown length."""
    monkeypatch.setattr(counting, "_counters", {})
    trainer = SimpleNamespace(callbacks=[], global_step=0, is_global_zero=True, local_rank=1, strategy=0, world_size=2)
    trainer.train_dataloader, hooks = Loader(batches=batches, batch_size=4, sampler=sampler), LightningHooks()
    hooks.on_train_start(trainer, SimpleNamespace(automatic_optimization=False))
    for index in [*range(batches)] * 2:
        hooks.on_train_batch_end(trainer, None, None, None, index)
    assert counting.counted("samples") == samples


def test_the_trainer_counts_a_short_last_batch_and_a_short_last_step_as_they_are(monkeypatch):
    monkeypatch.setattr(counting, "_counters", {})
    args = SimpleNamespace(train_batch_size=4, gradient_accumulation_steps=2, world_size=2)
    state = SimpleNamespace(global_step=0, max_steps=4, num_input_tokens_seen=0, stateful_callbacks={})
    state.is_world_process_zero, state.is_local_process_zero, hooks = True, False, TrainerHooks()
    hooks.on_train_begin(args, state, None)
    for epoch in (2 / 3, 1.0, 5 / 3, 2.0):
        state.epoch = epoch
        if epoch % 1:
            hooks.on_substep_end(args, state, None)
        hooks.on_step_end(args, state, None, train_dataloader=Loader(batches=3, dataset=range(19)))
    assert counting.counted("samples") == 38
