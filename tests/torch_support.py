"""What the tests of vknorm.torch share."""

import copy

import torch
from torch import nn

import vknorm.torch


def randomized(model):
    """Put the model in eval mode, with values in its norms that tell each from the others."""
    generator = torch.Generator().manual_seed(1)
    for tensor in model.state_dict().values():
        if tensor.is_floating_point():
            tensor.copy_(torch.rand(tensor.shape, generator=generator) + 0.5)
    return model.eval()


def sample(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)) * 2 + 1


def network():
    """One norm of each kind, for input of shape (N, 4, H, 6)."""
    return randomized(
        nn.Sequential(
            nn.BatchNorm2d(4),
            nn.ReLU(inplace=True),
            nn.Sequential(nn.GroupNorm(2, 4), nn.LocalResponseNorm(3, alpha=0.5)),
            nn.InstanceNorm2d(4, affine=True),
            nn.LayerNorm(6),
            nn.RMSNorm(6, eps=1e-6),
        )
    )


def exact(model, x):
    """What PyTorch's own norms give in float64, with the model's present weights."""
    with torch.no_grad():
        return vknorm.torch.revert(copy.deepcopy(model)).double()(x.double())


def assert_close(got, expected):
    """Hold a result to vknorm's bound, with one more unit in the last place for 16 bits."""
    ulp = torch.finfo(got.dtype).eps if got.itemsize == 2 else 0
    torch.testing.assert_close(got.detach().double(), expected.double(), rtol=1e-5 + ulp, atol=1e-5)
