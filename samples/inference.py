"""Scores batches with a trained model: no optimizer and no backward pass.

tracekit record samples/inference.py
"""

import torch
from convnet import ConvNet


def main() -> None:
    torch.manual_seed(0)
    device = torch.accelerator.current_accelerator(check_available=True) or "cpu"
    model = ConvNet().to(device).eval()
    images = torch.randn(16, 3, 32, 32, device=device)

    with torch.inference_mode():
        predictions = [model(images).argmax(dim=1) for _ in range(200)]
    print(f"classified {len(torch.cat(predictions))} images")


if __name__ == "__main__":
    main()
