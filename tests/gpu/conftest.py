import pytest


@pytest.fixture
def device():
    import torch

    from tracekit.capture import devices

    accelerator = devices.accelerator(or_available=True)
    if accelerator is None:
        pytest.skip("torch sees no accelerator")
    return torch.device(accelerator.kind, 0)


@pytest.fixture
def cuda(device):
    if device.type != "cuda":
        pytest.skip("graphs are tested on CUDA and ROCm only")
    return device
