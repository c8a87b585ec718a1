"""Workgroups that hand each other their partials: the same bits, whatever came before."""

import pytest
from support import affine, assert_same_bits, checked, forcing, normal, on

import vknorm
from vknorm._api.device import engine_of
from vknorm._planning.plan import MOST_ZEROS, ZEROS
from vknorm.testing import assert_accurate

PLANS = "exchange", "exchange_held", "exchange_failing"
CALLS = {
    "row_exchange": ("group_norm", (3, 6, 11, 13), {"num_groups": 2, **affine(6)}),
    "column_exchange": (
        "group_norm",
        (2, 19, 23, 12),
        {"num_groups": 3, "channel_axis": -1, **affine(12)},
    ),
    "row_exchange.of_softmax": ("softmax", (7, 429), {}),
    "column_exchange.of_softmax": ("softmax", (3, 171, 12), {"axis": 1}),
}


@pytest.fixture(scope="module", params=[None, pytest.param("llvmpipe", marks=pytest.mark.drivers)])
def driver(request):
    with vknorm.Device(request.param) as device:
        yield device


def dispatches(device):
    return [d for job in engine_of(device).jobs.values() for d in job.call.plan.dispatches]


@pytest.mark.slow
@pytest.mark.parametrize("shader", CALLS)
def test_the_bits_do_not_depend_on_whether_waits_fail(driver, shader):
    name, shape, arguments = CALLS[shader]
    x, results = normal(shape, mean=30), []
    for plan in PLANS:
        with forcing(driver, plan):
            results += [getattr(vknorm, name)(x, **arguments, device=driver) for _ in range(5)]
            (dispatch,) = dispatches(driver)
        assert dispatch.shader.name.startswith(shader)
        assert dispatch.constants.get("WITHHELD", False) == (plan == "exchange_failing")
    assert_accurate(results[0], name, x, **arguments)
    for result in results:
        assert_same_bits(result, results[0])


@pytest.mark.slow
@pytest.mark.parametrize("shader", ["row_exchange", "row_exchange.of_softmax"])
def test_nor_do_they_in_place(driver, shader):
    name, shape, arguments = CALLS[shader]
    x, results = normal(shape, mean=30), []
    for plan in PLANS:
        arrays = [vknorm.asarray(x, device=driver) for _ in range(5)]
        with forcing(driver, plan):
            results += [getattr(vknorm, name)(a, **arguments, out=a).numpy() for a in arrays]
            (dispatch,) = dispatches(driver)
        assert "coherent" in dispatch.shader.name
    assert_accurate(results[0], name, x, **arguments)
    for result in results:
        assert_same_bits(result, results[0])


@pytest.mark.parametrize("plan", PLANS)
@pytest.mark.parametrize("shader", CALLS)
def test_a_replayed_graph_never_sees_earlier_partials(driver, shader, plan):
    name, shape, arguments = CALLS[shader]
    inputs = [vknorm.asarray(normal(shape, mean=i, seed=i), device=driver) for i in range(3)]

    def twice(x):
        return getattr(vknorm, name)(getattr(vknorm, name)(x, **arguments), **arguments)

    with forcing(driver, plan):
        expected = [twice(x).numpy() for x in inputs]
        graph = vknorm.capture(twice, inputs[0])
        assert all(d.shader.name.startswith(shader) for d in dispatches(driver))
    results = [graph(x) for x in inputs * 3]  # all in flight at once
    for result, right in zip(results, expected * 3, strict=True):
        assert_same_bits(result, right)


@pytest.mark.parametrize("channel_axis", [1, -1])
def test_the_planners_own_exchange(driver, channel_axis):
    """As on an H100, whose workgroups all run at once. Here they do not, so many waits run out."""
    x = normal((1, 64, 64, 64), mean=30)
    arguments = {"num_groups": 2, "channel_axis": channel_axis, **affine(64)}
    with on("gpu", driver, prefers_exchange=True, cores=132):
        first, second = (checked("group_norm", x, **arguments, device=driver) for _ in range(2))
        (dispatch,) = dispatches(driver)
    assert "exchange" in dispatch.shader.name
    assert_same_bits(first, second)


def test_the_planners_own_exchange_in_place(driver):
    x, arguments = normal((1, 32, 256, 256), mean=30), {"num_groups": 16, **affine(32)}
    array = vknorm.asarray(x, device=driver)
    with on("gpu", driver, prefers_exchange=True, cores=132):
        vknorm.group_norm(array, **arguments, out=array)
        (dispatch,) = dispatches(driver)
    assert "coherent" in dispatch.shader.name
    assert_accurate(array.numpy(), "group_norm", x, **arguments)


@pytest.mark.slow
def test_the_zeros_are_clean_when_they_are_handed_out_again(driver):
    inputs = [vknorm.asarray(normal((128, 4096), mean=i, seed=i), device=driver) for i in range(3)]
    with forcing(driver, "exchange"):
        expected = [vknorm.softmax(x).numpy() for x in inputs]
        taken = sum(r.size for d in dispatches(driver) for r in d.ranges if r.slot == ZEROS)
        for turn in range(2 * MOST_ZEROS // taken + 3):
            # In any order, so that words never get the partials that they had before.
            which = turn * turn // 7 % 3
            assert_same_bits(vknorm.softmax(inputs[which]), expected[which])


def test_its_memory_is_not_counted_among_the_arrays():
    with vknorm.Device() as device, forcing(device, "exchange"):
        x = vknorm.asarray(normal((7, 429)), device=device)
        used = device.memory_stats()["used_bytes"]
        vknorm.softmax(x, out=vknorm.empty(x.shape, device=device))
        assert dispatches(device)[-1].shader.name.startswith("row_exchange.of_softmax")
        device.synchronize()
        assert device.memory_stats()["used_bytes"] == used
