"""A program that resumes Lightning from every checkpoint of a run, and compares the batches."""

from itertools import islice
from pathlib import Path

import lightning
import numpy as np
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

from skds import DSS

data, EPOCHS = DSS(row=np.arange(10)), 3


class Recorder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(1)), []

    def training_step(self, batch):
        self.seen.append(batch["row"].tolist())
        return self.weight.sum()

    def validation_step(self, batch):
        pass

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def fit(validates, limit, callbacks=(), checkpoint=None):
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_epochs=EPOCHS,
        limit_train_batches=limit,
        callbacks=list(callbacks),
        enable_checkpointing=bool(callbacks),
        enable_model_summary=False,
        enable_progress_bar=False,
        logger=False,
    )
    model, valid = Recorder(), data.loader(4, training=False).torch() if validates else None
    trainer.fit(model, data.loader(4, rng=0).torch(), valid, ckpt_path=checkpoint)
    return model.seen


for validates, limit in [(False, None), (True, None), (False, 2)]:
    loader = data.loader(4, rng=0)
    expected = [b["row"].tolist() for _ in range(EPOCHS) for b in islice(loader, limit)]
    for every in ("every_n_train_steps", "every_n_epochs"):
        folder = Path(f"{validates}-{limit}-{every}")
        saving = ModelCheckpoint(folder, "{step}", save_top_k=-1, **{every: 1})
        assert fit(validates, limit, [saving]) == expected
        checkpoints = {int(path.stem.removeprefix("step=")): path for path in folder.iterdir()}
        assert len(checkpoints) >= EPOCHS
        for step, path in checkpoints.items():
            assert fit(validates, limit, checkpoint=path) == expected[step:], path
