"""RecTools' SASRec (Kang and McAuley 2018) on Amazon Beauty, a few epochs a call.

    pip install attrs "pandas<3" pytorch-lightning==2.5.2 tqdm typeguard
    pip install --no-deps rectools==0.19.0      # It pins NumPy 1, and runs on NumPy 2.
    MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=4000000000 python benchmarks/sasrec_peer.py FOLDER 2

FOLDER keeps the checkpoint, the CPU time so far and the lists, which `accuracy_peers.py` scores.
Without the two variables, glibc spends a third of the time on mapping memory.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import protocols
import torch
from pytorch_lightning import Trainer
from rectools.dataset import Dataset
from rectools.models import SASRecModel
from rectools.models.nn.transformers.lightning import TransformerLightningModule


class Unpadded(TransformerLightningModule):
    """RecTools' softmax loss, without the logits of padding, which are most of its work here."""

    def training_step(self, batch, batch_idx):
        items = self.torch_model.item_model.get_all_embeddings()
        real = batch["y"] != 0
        states = self.torch_model.encode_sessions(batch, items)[real]
        return torch.nn.functional.cross_entropy(states @ items.T, batch["y"][real])


def trainer():
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    return Trainer(accelerator="cpu", enable_checkpointing=False, **quiet)


def train(folder, epochs):
    torch.set_num_threads(1)
    data = protocols.amazon("beauty").train
    rows = {"user_id": data.user, "item_id": data.item, "weight": 1.0}
    dataset = Dataset.construct(
        pd.DataFrame(rows | {"datetime": pd.to_datetime(data.time, unit="s")})
    )
    checkpoint, progress = folder / "model.ckpt", folder / "progress.json"
    if checkpoint.exists():
        model, done = SASRecModel.load_from_checkpoint(checkpoint), json.loads(progress.read_text())
    else:
        done = {"epochs": 0, "cpu_seconds": 0}
        model = SASRecModel(
            n_factors=64,
            n_heads=2,
            dropout_rate=0.5,
            session_max_len=20,
            lr=0.002,
            lightning_module_type=Unpadded,
            get_trainer_func=trainer,
        )
    torch.manual_seed(done["epochs"])
    start = time.process_time()
    model.fit_partial(dataset, epochs, epochs)
    done["cpu_seconds"] += time.process_time() - start
    done["epochs"] += epochs
    model.fit_trainer.save_checkpoint(checkpoint)

    found = model.recommend(np.unique(data.user), dataset, 10, filter_viewed=True)
    lists = np.full((len(data.users), 10), -1)
    lists[found["user_id"], found["rank"] - 1] = found["item_id"]
    np.save(folder / "lists.npy", lists)
    progress.write_text(json.dumps(done))
    print(done)


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(exist_ok=True)
    train(Path(sys.argv[1]), int(sys.argv[2]))
