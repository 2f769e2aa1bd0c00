"""Records a training loop from inside, with the Python API.

python samples/api.py
"""

import torch
from torch import nn

import tracekit


def main() -> None:
    device = torch.accelerator.current_accelerator(check_available=True) or "cpu"
    model = nn.Sequential(nn.Linear(256, 1024), nn.ReLU(), nn.Linear(1024, 10)).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    features = torch.randn(512, 256, device=device)
    labels = torch.randint(10, (512,), device=device)

    with tracekit.record(schedule=tracekit.Schedule(wait=5, warmup=2, active=5)) as recording:
        for _ in range(20):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(features), labels).backward()
            optimizer.step()
            recording.step()

    print(recording.run.summary())
    print(recording.run.summary(by="op", top=5))


if __name__ == "__main__":
    main()
