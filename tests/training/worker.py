"""`roadcast` under torchrun: it saves at every step, dies at a given one, and leaves each process's state."""

import os
import signal
import sys
from pathlib import Path

import torch

from roadcast.cli.main import app
from roadcast.training import loop, train


def watched(stage, steps, path, where, seed):
    seen = []

    def before_step(_, inputs):
        if where.rank == 1 and round(stage.share_done * steps) == int(killed_at):
            os.kill(os.getpid(), signal.SIGKILL)
        seen.append(int(inputs[0].pictures.sum()))

    stage.register_forward_pre_hook(before_step)
    loop.run_stage(stage, steps, path, where, seed)
    torch.save({"state": stage.state_dict(), "seen": seen}, Path(folder) / f"{where.rank}.pt")


killed_at, folder, *arguments = sys.argv[1:]
loop._SAVE_EVERY_S = 0
train.AutoencodingStage.batch_size = 1
train.run_stage = watched
app(arguments)
