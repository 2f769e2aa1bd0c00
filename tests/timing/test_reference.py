import pytest
import torch
from torch import nn

from tracekit.timing.inputs import parse_inputs
from tracekit.timing.reference import REFERENCES, LocalResponseNorm


@pytest.mark.parametrize(
    ("name", "parameters", "pixels"),
    [
        ("alexnet", 60_965_224, 227),
        ("caffenet", 60_965_224, 227),
        ("vgg-16", 138_357_544, 224),
        ("vgg-19", 143_667_240, 224),
    ],
)
def test_parameter_counts_and_shapes(name, parameters, pixels):
    (spec,) = parse_inputs([REFERENCES[name].input])
    assert spec.shape == (3, pixels, pixels)
    with torch.device("meta"):
        model = REFERENCES[name].build()
        assert model(torch.empty(2, *spec.shape)).shape == (2, 1000)
    assert sum(parameter.numel() for parameter in model.parameters()) == parameters


@pytest.mark.parametrize(
    ("name", "order"), [("alexnet", ["norm", "pool"]), ("caffenet", ["pool", "norm"])]
)
def test_the_order_of_pooling_and_normalisation(name, order):
    with torch.device("meta"):
        names = [name for name, _ in REFERENCES[name].build().named_children()]
    assert names[:8] == [f"{kind}{n}" for n in (1, 2) for kind in ("conv", "relu", *order)]


def test_normalisation_equals_torchs_and_runs_in_half_precision():
    x = torch.randn(2, 9, 4, 3, generator=torch.Generator().manual_seed(0)) * 100
    expected = nn.LocalResponseNorm(5)(x)
    torch.testing.assert_close(LocalResponseNorm(5)(x), expected)
    torch.testing.assert_close(LocalResponseNorm(5)(x.bfloat16()), expected.bfloat16())
