"""`cases_for`: which cases an implementation gets, what it is given, and how it fails."""

import numpy as np
import pytest
from kernel_support import scaling
from support import raises, repeat_line

import vknorm
from vknorm.testing import cases_for, guarded


def labels(cases):
    return [case.name.rpartition("-")[2] for case in cases]


def failing(cases):
    found = {}
    for label, case in zip(labels(cases), cases, strict=True):
        try:
            case.check()
        except AssertionError as error:
            found[label] = str(error)
    return found


@pytest.mark.slow
@pytest.mark.parametrize("name", vknorm.reference.__all__)
def test_our_own_operations_pass_every_case(name):
    cases = cases_for(name, getattr(vknorm, name))
    assert len({case.name for case in cases}) == len(cases) > 5
    assert failing(cases) == {}


@pytest.mark.parametrize("name", vknorm.reference.__all__)
def test_the_oracle_passes_in_16_bits_through_keywords(name):
    def oracle(**arguments):
        assert {a.dtype.itemsize for a in arguments.values() if type(a) is np.ndarray} == {2}
        return getattr(vknorm.reference, name)(**arguments)

    assert failing(cases_for(name, oracle, dtypes=["float16", "bfloat16"])) == {}


def test_another_library(torch):
    def theirs(x, weight, eps):
        return torch.rms_norm(torch.from_numpy(x), x.shape[-1:], torch.from_numpy(weight), eps)

    assert failing(cases_for(vknorm.rms_norm, theirs)) == {}


def textbook(x, num_groups, eps, careful=False):
    groups = x.reshape(len(x), num_groups, -1)
    mean = groups.mean(-1, keepdims=True)
    var = (
        groups.var(-1, keepdims=True) if careful else (groups**2).mean(-1, keepdims=True) - mean**2
    )
    return ((groups - mean) / np.sqrt(var + eps)).reshape(x.shape)


def test_a_failure_shows_the_worst_element_and_names_the_trap(device, request):
    ((label, text),) = failing(cases_for("group_norm", textbook)).items()
    first, *rest = text.splitlines()
    assert first.startswith(f"group_norm-float32-2x8x8x16-{label}: result[")
    assert rest == [
        "  trap:   a large mean: is the variance E[x^2] - mean^2?",
        "  call:   textbook(x=<float32 (2, 8, 8, 16)>, num_groups=2, eps=1e-05)",
        repeat_line(device, request),
    ]
    careful = cases_for("group_norm", lambda x, num_groups, eps: textbook(x, num_groups, eps, True))
    assert failing(careful) == {}


@pytest.mark.parametrize(
    ("name", "wrong", "trap"),
    [
        ("softmax", lambda x: np.exp(x) / np.exp(x).sum(-1, keepdims=True), "low"),
        ("rms_norm", lambda x, eps: x / (np.sqrt((x * x).mean(-1, keepdims=True)) + eps), "tiny"),
        ("normalize", lambda x: x / np.linalg.norm(x, axis=1, keepdims=True), "zeros"),
        ("moments", lambda x, axes: (x.mean(axes), x.var(axes, ddof=1)), "plain"),
    ],
)
@pytest.mark.filterwarnings("ignore:Degrees of freedom")
def test_a_trap_catches_its_fault(name, wrong, trap):
    assert trap in failing(cases_for(name, wrong))


def test_it_gets_what_it_names_and_the_cases_about_that():
    def mine(x, residual, pre_bias, eps, activation, out, sum_out, device, mine=1):
        assert all(a.flags.c_contiguous for a in (x, residual, pre_bias, out, sum_out))
        assert device is vknorm.default_device() is other and np.isnan(out).all() and eps > 0
        fused = {"residual": residual, "pre_bias": pre_bias, "sum_out": sum_out}
        vknorm.reference.rms_norm(
            x, x.shape[-1], None, eps, **fused, activation=activation, out=out
        )

    cases = cases_for("rms_norm", mine, where=lambda a: a["activation"] in (None, "silu"))
    added = set(labels(cases)) - set(labels(cases_for("rms_norm", lambda x: x)))
    assert added == {"residual", "pre_bias", "eps", "silu"}
    assert not cases[0].arguments()["residual"].any()
    with vknorm.Device() as other:
        for case in cases:
            case.check(other)
        assert vknorm.default_device() is not other


def test_its_kernels_are_guarded():
    def half(x, scale):
        scaling()(x, np.empty_like(x), push={"n": x.size // 2, "a": 1}, threads=x.size)
        return vknorm.reference.scale_shift(x, scale)

    case = cases_for("scale_shift", half)[0]
    with pytest.raises(AssertionError, match=r"^<source>:6: the shader never wrote `y\[128\]`"):
        case.check()
    with guarded(partial=True):
        case.check()


@pytest.mark.parametrize(
    ("implementation", "problem"),
    [
        (lambda x: None, "it must return the result; got NoneType"),
        (lambda x: x.T, "result has shape (64, 4), expected (4, 64)"),
        (
            lambda x: vknorm.softmax(x).astype("f2"),
            "the result must be float32 or wider; got float16",
        ),
        (lambda x: np.divide(1, 64, out=x), "result["),
    ],
)
def test_a_wrong_kind_of_result(implementation, problem):
    assert f"plain: {problem}" in failing(cases_for("softmax", implementation)[:1])["plain"]


def test_mistakes():
    left = "no case of group_norm is left"
    with raises(
        ValueError, f"{left} for <lambda>, since each needs num_groups among its parameters"
    ):
        cases_for("group_norm", lambda x: x)
    with pytest.raises(ValueError, match=rf"^{left}: where refused all \d+$"):
        cases_for("group_norm", textbook, where=lambda arguments: False)
    with pytest.raises(TypeError, match=r"among x, num_groups, weight, .*; <lambda> needs 'gamma'"):
        cases_for("group_norm", lambda x, gamma: x)
    with pytest.raises(TypeError, match=r"^implementation must be a function that takes"):
        cases_for("group_norm", scaling())
    with raises(ValueError, "dtypes must be some of float32, float16, bfloat16; got ['int8']"):
        cases_for("group_norm", textbook, dtypes="int8")
    with pytest.raises(ValueError, match=r"^operation must be one of batch_norm, "):
        cases_for("groupnorm", textbook)
