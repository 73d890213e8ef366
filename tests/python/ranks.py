"""One of two ranks of a DistributedDataParallel step. It takes a folder that they share, and its rank."""

import os
import sys
from datetime import timedelta
from pathlib import Path

import torch
from torch import distributed, nn

from kiln import torch_backend


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.features, self.head = nn.Sequential(nn.Conv2d(3, 4, 3), nn.GroupNorm(2, 4), nn.SiLU()), nn.Linear(64, 5)

    def forward(self, images):
        return self.head(self.features(images).flatten(1))


def problem():
    torch.manual_seed(0)
    return Model(), torch.randn(8, 3, 6, 6), torch.randint(5, (8,))


def main(folder, rank):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    meeting = (folder / "store").as_uri()
    distributed.init_process_group("gloo", meeting, timedelta(minutes=4), world_size=2, rank=rank)
    model, images, labels = problem()
    compiled = torch.compile(nn.parallel.DistributedDataParallel(model), backend=torch_backend.backend)
    with torch_backend.profile() as report:
        nn.functional.cross_entropy(compiled(images.chunk(2)[rank]), labels.chunk(2)[rank]).backward()
    torch.save(([each.grad for each in model.parameters()], list(report.kiln)), folder / f"{rank}.pt")
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
