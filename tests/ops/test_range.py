"""Beyond the range that the bound is stated for, a result is right or it is NaN."""

import numpy as np
import pytest
from support import checked, normal, on, table

import vknorm
from vknorm.testing import assert_accurate

CALLS = {
    "layer_norm": lambda eps: {"normalized_shape": 24, "eps": eps},
    "rms_norm": lambda eps: {"normalized_shape": 24, "eps": eps},
    "instance_norm": lambda eps: {"channel_axis": -1, "eps": eps},
    "normalize": lambda eps: {"axis": -1, "eps": eps},
    "normalize l1": lambda eps: {"axis": -1, "eps": eps, "p": 1},
    "local_response_norm": lambda eps: {"size": 3, "alpha": 1, "beta": 0.5, "k": eps},
}
# A sample for each power of ten that float32 has normal numbers for.
SIZES = 10.0 ** np.arange(-36, 38.6, 0.5)
X = (np.clip(normal((len(SIZES), 40, 24)), -1, 1) * SIZES[:, None, None]).astype(np.float32)
X[np.abs(X) < 1.2e-38] = 0


@table(name=CALLS, plan=[None, "gpu", "split"])
def test_no_size_gives_a_plausible_wrong_result(name, plan):
    operation = name.split()[0]
    for eps in 1e-5, 1e-12, 1e-30, 1e-40, 1e-46, 0:
        arguments = CALLS[name](eps)
        with on(plan):
            y = getattr(vknorm, operation)(X, **arguments)
        exact = getattr(vknorm.reference, operation)(X, **arguments)
        assert_accurate(np.where(np.isnan(y), exact, y), operation, X, **arguments)
        if name != "local_response_norm":
            assert not np.isnan(y[(SIZES >= 1e-15) & (SIZES <= 1e15)]).any()


@table(name=list(CALLS)[:-1], eps=[1e-30, 1e-40, 1e-46, 1e-300])
def test_zeros_stay_zeros_under_any_eps(name, eps):
    assert not getattr(vknorm, name.split()[0])(np.zeros((2, 40, 24)), **CALLS[name](eps)).any()


def test_a_given_variance_and_eps_may_sum_to_more_than_float32_holds():
    checked("batch_norm", np.float32([[1e19, 1e19]]), 0, np.float32([3e38, 0]), eps=3e38)


@table(eps=[1e-34, 1e-40, 1e-60])
def test_a_given_variance_takes_a_tiny_eps_as_it_is(eps):
    var = np.float32([0, 1e-37, 1e-33, 1, 1e38])
    checked("batch_norm", np.float32([[0] * 5, [1e-3] * 5]), 0, var, eps=eps)
    checked("coefficients", np.zeros(5), var, eps=eps)


@pytest.mark.parametrize(
    "activation", ["silu", "gelu", "gelu_tanh", "hardswish", "sigmoid", "tanh"]
)
def test_activations_at_the_ends_of_float32(activation):
    checked(
        "scale_shift", np.float32([[-3e38, -1e35, -1e20, 1e20, 3e38]]), 1, activation=activation
    )


def test_the_largest_divisors():
    a, b = np.float32([1e38, -3e38, 1e10]), np.float32([2e38, 3e38, 1e38])
    np.testing.assert_allclose(vknorm.asarray(a) / vknorm.asarray(b), a / b, rtol=5e-7)
