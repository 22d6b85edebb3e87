"""What of the callbacks can be checked without the libraries. tests/frameworks/real has the rest."""

import pickle
import sys
from importlib.metadata import entry_points
from types import SimpleNamespace

import pytest

from slurm_gpustats import counting
from slurm_gpustats.frameworks.hooks import TrainerHooks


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
        state.global_step = step
        counting.progress()
        hooks.on_step_end(args, state, None)
    assert (counting.counted("steps"), counting.counted("samples")) == (5, 120)
