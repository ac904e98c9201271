"""Linear regression under DistributedDataParallel: torchrun --nproc-per-node 2 torch_ddp.py DIR

The directory holds {train, valid} x {x, y}.
"""

import json
import sys

import torch
import torch.distributed as dist

from skds import DSSDisk

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
data = DSSDisk.from_npy(sys.argv[1])
train = data["train"].loader(16, rng=0, shard=(rank, world))
valid = data["valid"].loader(16, training=False, shard=(rank, world))

linear = torch.nn.Linear(data["train", "x"].shape[1], 1, bias=False)
torch.nn.init.zeros_(linear.weight)
model = torch.nn.parallel.DistributedDataParallel(linear)
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)


def total(value):
    tensor = torch.tensor(float(value))
    dist.all_reduce(tensor)
    return tensor.item()


for _ in range(3):
    for x, y in train.torch(x="x", y="y"):
        # A sum over the rows of all ranks: shares differ in size, and the last may be empty.
        loss = ((model(x)[:, 0] - y) ** 2).sum() * world / total(len(y))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

with torch.no_grad():
    errors = sum(((linear(x)[:, 0] - y) ** 2).sum() for x, y in valid.torch(x="x", y="y"))
result = {"weights": linear.weight[0].tolist(), "loss": total(errors) / data["valid"].blen}
if rank == 0:
    print(json.dumps(result))
dist.destroy_process_group()
