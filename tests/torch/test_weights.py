"""Weights stay on the device, and follow every kind of change."""

import gc
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch_support import assert_close, exact, network, randomized, sample

import vknorm
from vknorm._api.device import engine_of
from vknorm.torch import convert

X = sample(2, 4, 5, 6)


def doubled(norm):
    return {key: value * 2 for key, value in norm.state_dict().items()}


def step(norm):
    norm.weight.grad = torch.ones(4)
    torch.optim.SGD([norm.weight], lr=1).step()


CHANGES = {
    "load_state_dict": lambda norm: norm.load_state_dict(doubled(norm)),
    "load_and_assign": lambda norm: norm.load_state_dict(doubled(norm), assign=True),
    "in_place": lambda norm: nn.init.constant_(norm.weight, 3),
    "data_in_place": lambda norm: norm.weight.data[-1:].add_(1),
    "data_replaced": lambda norm: setattr(norm.bias, "data", torch.arange(8.0)[::2]),
    "numpy": lambda norm: norm.running_mean.numpy().fill(3),
    "parameter_replaced": lambda norm: setattr(norm, "weight", nn.Parameter(torch.ones(4))),
    "bias_removed": lambda norm: setattr(norm, "bias", None),
    "reset": lambda norm: norm.reset_running_stats(),
    "optimizer": step,
    "to_dtype": lambda norm: norm.to(torch.bfloat16),
    "there_and_back": lambda norm: norm.half().float(),
    "swap_tensors": lambda norm: torch.utils.swap_tensors(norm.weight, nn.Parameter(torch.ones(4))),
    "eps": lambda norm: setattr(norm, "eps", 1.0),
}


@pytest.mark.parametrize("change", CHANGES)
@torch.no_grad()
def test_a_change_is_noticed(change):
    norm = convert(randomized(nn.BatchNorm2d(4)))
    before = norm(X)
    CHANGES[change](norm)
    after = norm(X)
    assert not torch.equal(after, before)
    assert_close(after, exact(norm, X))


@torch.inference_mode()
def test_a_change_to_an_inference_tensor_is_noticed():
    norm = convert(randomized(nn.LayerNorm(6)))
    before = norm(X)
    norm.bias += 1
    assert_close(norm(X), before + 1)


def test_only_what_changed_is_uploaded_again(transfers):
    model = convert(network())
    model(X)
    assert len(transfers["up"]) == 6 + 11
    transfers["up"].clear()
    model(X)
    assert transfers["up"] == [X.shape] * 6
    transfers["up"].clear()
    model[0].running_var.data[0] = float("nan")
    model(X), model(X)
    assert transfers["up"] == [(4,), *[X.shape] * 12]


def test_weights_in_one_storage_are_told_apart(transfers):
    model = convert(nn.Sequential(nn.LayerNorm(6), nn.LayerNorm(6))).eval()
    nn.utils.vector_to_parameters(torch.linspace(0.5, 1.5, 24), model.parameters())
    for _ in range(2):
        assert_close(model(X), exact(model, X))
    assert transfers["up"].count((6,)) == 4


def test_device_memory_goes_with_the_model():
    with vknorm.Device() as device:

        def used():
            gc.collect()
            device.synchronize()
            return device.memory_stats()["used_bytes"]

        norm = convert(nn.LayerNorm(6), device=device).eval()
        norm(X)
        held = used()
        for _ in range(5):
            norm.weight.data += 1
            norm.bias = nn.Parameter(torch.rand(6))
            norm(X)
        assert used() == held > 0
        del norm
        assert used() == 0


def test_weights_are_uploaded_again_after_the_device_was_lost():
    with vknorm.Device() as device:
        norm = convert(randomized(nn.LayerNorm(6)), device=device)
        before, session = norm(X), engine_of(device).session
        session.lost = True
        session.close()
        assert torch.equal(norm(X), before)


def test_threads_share_a_model():
    model, inputs = convert(network()), [X + i for i in range(16)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(model, inputs))
    assert all(torch.equal(y, model(x)) for x, y in zip(inputs, results, strict=True))
