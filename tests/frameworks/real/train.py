"""Trains a tiny model on the CPU for 3 epochs of 8 steps. A batch has 4 samples on each rank, and the last 2."""

import importlib
import os
import sys
import time

import torch

LIBRARY, STRATEGY, RANKS, *RESUME = sys.argv[1:]
SAMPLES = 30 * int(RANKS)
if LIBRARY != "transformers":
    lightning = importlib.import_module(LIBRARY)

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(3, 1)

        def training_step(self, batch, _):
            time.sleep(0.05)
            return self.layer(batch).square().mean()

        def validation_step(self, batch, _):
            time.sleep(0.05)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)


class Regression(torch.nn.Linear):
    def forward(self, x, labels):
        time.sleep(0.05)
        return {"loss": (super().forward(x) - labels).square().mean()}


def with_lightning():
    loader = torch.utils.data.DataLoader(torch.rand(SAMPLES, 3), batch_size=4)
    saver = lightning.callbacks.ModelCheckpoint("saved", "{step}", save_top_k=-1)
    options = {"accelerator": "cpu", "devices": int(RANKS), "strategy": STRATEGY, "logger": False}
    trainer = lightning.Trainer(max_epochs=3, callbacks=[saver], enable_progress_bar=False, **options)
    trainer.fit(Model(), loader, loader, ckpt_path="saved/step=8.ckpt" if RESUME else None)


def with_transformers():
    from transformers import Trainer, TrainingArguments

    import slurm_gpustats as sgpu

    rows = [{"x": torch.rand(3), "labels": torch.rand(1)} for _ in range(SAMPLES)]
    options = {"eval_strategy": "epoch", "save_strategy": "epoch", "per_device_train_batch_size": 4}
    options |= {"ddp_backend": "gloo"} if "RANK" in os.environ else {}
    arguments = TrainingArguments("saved", num_train_epochs=3, use_cpu=True, report_to=[], **options)
    callbacks = [sgpu.trainer_callback()]
    trainer = Trainer(Regression(3, 1), arguments, train_dataset=rows, eval_dataset=rows, callbacks=callbacks)
    trainer.train("saved/checkpoint-8" if RESUME else None)


if __name__ == "__main__":
    (with_transformers if LIBRARY == "transformers" else with_lightning)()
