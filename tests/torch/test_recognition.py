"""A module with its own `forward` is swapped if, and only if, that computes a norm."""

import copy
import pickle
import warnings
from collections import OrderedDict, defaultdict, deque
from dataclasses import dataclass
from types import SimpleNamespace
from typing import ClassVar

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import raises
from torch import nn
from torch.nn import functional as F
from torch_support import Formula, assert_close, layouts, randomized, rms, sample

from vknorm.torch import Report, convert, report, revert

X = sample(2, 6, 3, 6)
LAST, CHANNELS = (0, 2, 3, 1), (0, 3, 1, 2)


def planes(vector):
    return vector[:, None, None]


def by_hand(x, dim, eps):
    centred = x - x.mean(dim, keepdim=True)
    return centred / torch.sqrt(centred.pow(2).mean(dim, keepdim=True) + eps)


def with_var_mean(m, x):
    var, mean = torch.var_mean(x, -1, correction=0, keepdim=True)
    return m.weight * (x - mean) / (var + m.eps).sqrt() + m.bias


def with_raw_moments(m, x):
    mean = x.mean(-1, keepdim=True)
    return (x - mean) * torch.rsqrt((x * x).mean(-1, keepdim=True) - mean**2 + m.eps)


def frozen(m, x):
    scale = m.weight * (m.var + m.eps).rsqrt()
    return x * planes(scale) + planes(m.bias - m.mean * scale)


def in_place(m, x):
    y = x.clone()
    y -= x.mean(-1, keepdim=True)
    y /= y.square().mean(-1, keepdim=True).add_(m.eps).sqrt_()
    return y.mul_(m.weight).relu_()


NORMS = {
    "rms": lambda m, x: m.weight * rms(x.float(), m.eps).to(x.dtype),
    "rms_one_plus": lambda m, x: (rms(x.float(), m.eps) * (1 + m.weight.float())).type_as(x),
    "rms_plain": lambda m, x: x * (x.square().sum(-1) / x.shape[-1] + m.eps).pow(-0.5)[..., None],
    "rms_bias": lambda m, x: rms(x, m.eps) * m.weight + m.bias,
    "rms_channels": lambda m, x: rms(x, m.eps, 1) * planes(m.weight),
    "rms_weight_first": lambda m, x: x * (m.weight / (x.pow(2).mean(-1, True) + 1e-3).sqrt()),
    "rms_scalar": lambda m, x: rms(x, m.eps) * m.bias[0] * torch.tensor(2.0),
    "layer": lambda m, x: by_hand(x, -1, m.eps) * m.weight + m.bias,
    "layer_channels": lambda m, x: planes(m.weight) * by_hand(x, 1, m.eps) + planes(m.bias),
    "layer_sample": lambda m, x: by_hand(x, (1, 2, 3), m.eps) * planes(m.weight),
    "layer_var_mean": with_var_mean,
    "layer_raw_moments": with_raw_moments,
    "layer_in_place": in_place,
    "frozen": frozen,
    "frozen_centred": lambda m, x: (x - planes(m.mean)) / planes(m.var + m.eps).sqrt() * 2,
    "frozen_relu": lambda m, x: frozen(m, x).relu(),
    "length": lambda m, x: F.normalize(x, dim=1) * 6**0.5 * planes(m.weight) + 0.5,
    "f_layer": lambda m, x: F.layer_norm(x.permute(LAST), [6], m.weight, m.bias).permute(CHANNELS),
    "f_layer_scaled": lambda m, x: F.layer_norm(x, [6], m.weight, m.bias) * m.var - m.mean,
    "f_rms": lambda m, x: F.rms_norm(x, [6], m.weight),
    "f_group": lambda m, x: F.silu(F.group_norm(x, 3, m.weight, m.bias, m.eps)),
    "f_instance": lambda m, x: F.leaky_relu(F.instance_norm(x, weight=m.weight), 0.2),
    "f_batch": lambda m, x: F.relu6(F.batch_norm(x, m.mean, m.var, m.weight * 4), inplace=True),
    "f_lrn": lambda m, x: F.local_response_norm(x, 3, alpha=0.5),
    "gelu": lambda m, x: F.gelu(rms(x, m.eps), approximate="tanh"),
    "mish": lambda m, x: F.mish(F.dropout(F.group_norm(x, 2), 0.5, m.training)),
    "prelu": lambda m, x: F.prelu(F.group_norm(x, 2), m.weight),
    "swish": lambda m, x: (y := rms(x, m.eps)) * y.sigmoid(),
}


def counts(m, x):
    m.calls = getattr(m, "calls", 0) + 1
    return rms(x, m.eps)


def swallows(m, x):
    try:
        return rms(x, m.eps) if x.abs().max() < 1e9 else x
    except Exception:
        return rms(x, m.eps)


def through_a_view(m, x):
    y = rms(x, m.eps)
    y[0].mul_(2)
    return y


OTHER, CLAMP = "computes something other than a norm", "has a clamp inside"
READS = "reads the values of a tensor in Python"
LOOK_ALIKES = {
    "clamped_input": (lambda m, x: rms(x.clamp(-1e30, 1e30), m.eps), CLAMP),
    "clamped_moment": (lambda m, x: x * x.pow(2).mean(-1, True).clamp(min=1e-30).rsqrt(), CLAMP),
    "clamped_root": (lambda m, x: x / x.pow(2).mean(-1, True).sqrt().clamp(min=1e-30), CLAMP),
    "clamped_result": (lambda m, x: rms(x, m.eps).clamp(max=1e9) * m.weight, CLAMP),
    "eps_outside": (
        lambda m, x: x / (x.pow(2).mean(-1, True).sqrt() + 1e-30),
        "adds eps outside the root",
    ),
    "eps_tensor": (lambda m, x: rms(x, m.var[0]), "has a tensor under the root"),
    "unbiased": (
        lambda m, x: (x - x.mean(-1, True)) / (x.var(-1, keepdim=True) + m.eps).sqrt(),
        "takes the unbiased variance",
    ),
    "not_centred": (
        lambda m, x: x / (x.var(-1, False, True) + m.eps).sqrt(),
        "does not take its mean and its variance about the same centre",
    ),
    "transposed": (
        lambda m, x: x * (x.pow(2).mean(-1, True) + m.eps).rsqrt().transpose(0, -2),
        "mixes the axes of its input",
    ),
    "shifted": (lambda m, x: rms(x + 1e-30, m.eps), OTHER),
    "residual": (lambda m, x: x + rms(x, m.eps), OTHER),
    "two_norms": (lambda m, x: rms(x, 1e-5) + rms(x, 1e-6), OTHER),
    "rounded": (lambda m, x: rms(x.half().float(), m.eps), "rounds its input"),
    "double": (lambda m, x: rms(x.double(), m.eps).to(x.dtype), "computes in float64"),
    "sliced": (lambda m, x: rms(x, m.eps)[1:], "reshapes its input"),
    "permuted": (lambda m, x: rms(x, m.eps).transpose(0, 1), "reshapes its input"),
    "pair": (lambda m, x: (rms(x, m.eps), x), "does not return one tensor"),
    "branch": (lambda m, x: y if (y := rms(x, m.eps)).max() < 1e9 else x, "calls max, which"),
    "item": (lambda m, x: rms(x, m.eps) * m.weight[0].item(), READS),
    "numpy": (lambda m, x: y if (y := rms(x, m.eps)).numpy().max() < 1e9 else x, READS),
    "noise": (lambda m, x: rms(x, m.eps) + 1e-30 * torch.rand(1), "calls rand, which"),
    "overwrites": (lambda m, x: x.mul_(x.pow(2).mean(-1, True).rsqrt()), "changes its input or"),
    "tracks": (lambda m, x: (rms(x, m.eps), m.mean.add_(1))[0], "changes its input or its state"),
    "foreign": (lambda m, x: rms(x, m.eps) * X[0, 0, 0, 0], "uses a tensor that is not its own"),
    "batch": (lambda m, x: F.batch_norm(x, None, None, training=True), "takes the statistics of"),
    "counts": (counts, "changes its attributes when it is called"),
    "view": (through_a_view, "changes a tensor through a view of it"),
}


def pair(formula, dtype=torch.float32):
    plain = randomized(Formula(formula)).to(dtype)
    return plain, convert(copy.deepcopy(plain))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", NORMS)
def test_a_norm_is_swapped_and_keeps_its_values_and_strides(name, device_calls):
    plain, norm = pair(NORMS[name])
    assert report(norm) == Report({"": "Formula"}, {}) and isinstance(norm, Formula)
    torch.testing.assert_close(norm.state_dict(), plain.state_dict(), rtol=0, atol=0)
    views = [*layouts(X)[:3], X[:1, :, :1]]
    for x in views:
        y, expected = norm(x), plain(x)
        assert (y.dtype, y.stride()) == (expected.dtype, expected.stride())
        assert_close(y, copy.deepcopy(plain).double()(x.double()) if name != "f_rms" else expected)
    assert len(device_calls) == len(views)


@pytest.mark.parametrize("name", LOOK_ALIKES)
def test_a_look_alike_is_left_alone_with_its_reason(name):
    formula, reason = LOOK_ALIKES[name]
    module = randomized(Formula(formula))
    before, seed = copy.deepcopy(module.state_dict()), torch.get_rng_state()
    with pytest.warns(UserWarning, match="^vknorm swapped no norm; .* why it left 1 alone$"):
        convert(module)
    assert type(module) is Formula and report(module).skipped[""].startswith(f"Formula {reason}")
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), seed) and not hasattr(module, "calls")


STEPS = [
    lambda m, t: t * m.weight,
    lambda m, t: t + planes(m.bias),
    lambda m, t: t - m.mean,
    lambda m, t: t / planes(m.var).sqrt(),
    lambda m, t: t + 0.25,
    lambda m, t: 3 - t,
    lambda m, t: t * 0.5,
    lambda m, t: t.clamp(min=0.5),
    lambda m, t: t.abs(),
    lambda m, t: t.transpose(1, 3),
    lambda m, t: t.transpose(1, 3).contiguous(),
    lambda m, t: t.mean(2, keepdim=True),
    lambda m, t: t.clone().mul_(2),
    lambda m, t: F.hardswish(t),
]
axes = st.sampled_from([-1, 1, (1, 3), (2, 3)])
changes = st.lists(st.tuples(st.integers(0, 6), st.sampled_from(STEPS)), max_size=3)


@settings(max_examples=120, derandomize=True, deadline=None, database=None)
@given(st.none() | axes, axes, changes, st.sampled_from(range(6)))
def test_whatever_is_put_into_a_norm_its_results_stay(centre, over, changes, layout):
    def formula(m, x):
        def at(place, value):
            for step in (step for where, step in changes if where == place):
                value = step(m, value)
            return value

        d = at(0, x)
        d = d if centre is None else d - at(1, d.mean(centre, keepdim=True))
        moment = at(2, d.square().mean(over, keepdim=True))
        return at(6, at(5, at(4, d) / at(3, (moment + m.eps).sqrt())))

    x = layouts(X)[layout]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        plain, norm = pair(formula)
        y, expected = norm(x), plain(x)
    if not changes:
        assert bool(report(norm).swapped) == (centre in (None, over))
    assert y.stride() == expected.stride()
    torch.testing.assert_close(y, expected, rtol=2e-5, atol=2e-5, equal_nan=True)


def test_a_second_input_is_listed():
    class Gated(nn.Module):
        def forward(self, x, gate=None):
            return rms(x if gate is None else x * gate, 1e-6)

    class Added(nn.Module):
        def forward(self, x, residual):
            return rms(x + residual, 1e-6)

    assert report(nn.Sequential(Gated(), Added())).skipped == {
        "0": "Gated takes a second input",
        "1": "Added takes a second input",
    }


@pytest.mark.parametrize("log", [[], deque(maxlen=4)])
def test_a_module_that_keeps_a_log_is_left_alone_and_its_log_untouched(log):
    module = Formula(lambda m, x: m.log.append(x) or rms(x, m.eps))
    module.log = log
    assert report(module).skipped == {"": "Formula changes its attributes when it is called"}
    assert not log


CACHES = {
    "ordered": lambda m: m.ordered,
    "default": lambda m: m.default,
    "in_an_object": lambda m: m.config.cache,
    "of_the_class": lambda m: m.shared,
    "global": lambda m, cache={}: cache,
}


@pytest.mark.parametrize("name", CACHES)
def test_a_trial_leaves_nothing_wrong_in_a_cache(name):
    class Caching(Formula):
        shared: ClassVar = {}

    module = randomized(Caching(lambda m, x: x * CACHES[name](m).setdefault(0, m.weight + 0)))
    module.ordered, module.default = OrderedDict(), defaultdict(list)
    module.config = SimpleNamespace(cache={})
    report(module)
    assert name == "global" or not CACHES[name](module)
    assert torch.equal(module(X), X * module.weight)


def test_a_name_lists_a_module_and_swaps_none():
    named = type("WanRMS_norm", (Formula,), {})
    model = nn.Sequential(named(NORMS["length"]), named(swallows), named(lambda m, x: x.tanh()))
    assert str(report(convert(model))).splitlines() == [
        "1 swapped, 2 skipped",
        "swapped 0: WanRMS_norm",
        "skipped 1: WanRMS_norm calls max, which is no part of a norm",
        "skipped 2: WanRMS_norm calls tanh, which is no part of a norm",
    ]


def test_what_is_no_norm_is_not_listed():
    others = lambda m, x: x * m.weight + m.bias, lambda m, x: x.mean(-1), lambda m, x: x.relu()
    model = nn.Sequential(*map(Formula, others), nn.Linear(2, 2))
    with pytest.warns(UserWarning, match="^vknorm swapped no norm; none of the model's modules is"):
        assert report(convert(model)) == Report({}, {})


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("name", ["rms", "rms_one_plus"])
def test_16_bits_are_rounded_where_the_module_rounds_them(name, dtype):
    plain, norm = pair(NORMS[name], dtype)
    x = sample(64, 6).to(dtype)
    torch.testing.assert_close(norm(x), plain(x), rtol=0, atol=0)
    torch.testing.assert_close(norm.float()(x), plain.float()(x), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("name", "activation"),
    [("f_group", "silu"), ("gelu", "gelu_tanh"), ("f_instance", ("leaky_relu", 0.2))],
)
def test_an_activation_that_vknorm_has_is_fused(name, activation, monkeypatch):
    seen = []
    for function in "group_norm", "rms_norm", "instance_norm":
        monkeypatch.setattr(f"vknorm.{function}", lambda x, **k: seen.append(k) or x.numpy())
    pair(NORMS[name])[1](X)
    assert [options["activation"] for options in seen] == [activation]


def test_a_frozen_norm_keeps_its_digits_beside_a_large_mean():
    plain, norm = pair(NORMS["frozen_centred"])
    for module in plain, norm:
        module.mean += 1e5
    assert_close(norm(X + 1e5), plain(X + 1e5))


def sized(m, x):
    y = rms(x, m.eps)
    return y if len(x) < 3 else y * len(x) if len(x) < 6 else y + x


def test_each_branch_gets_its_own_answer(device_calls):
    plain, norm = pair(sized)
    for x in sample(2, 6), sample(4, 6), sample(5, 6):
        assert_close(norm(x), plain(x))
    message = f"vknorm.Formula runs in PyTorch, since in this call it {OTHER}"
    with pytest.warns(RuntimeWarning, match=message):
        assert torch.equal(norm(sample(6, 6)), plain(sample(6, 6)))
    assert len(device_calls) == 3


def test_what_vknorm_cannot_take_runs_in_pytorch_with_a_warning():
    plain, norm = pair(lambda m, x: F.layer_norm(x.float(), [6]))
    nested = torch.nested.nested_tensor([sample(2, 6), sample(5, 6)], layout=torch.jagged)
    with pytest.warns(RuntimeWarning, match="in this call it got a nested tensor$"):
        assert torch.equal(norm(nested).values(), plain(nested).values())
    with pytest.warns(RuntimeWarning, match="in this call it got torch.int64 on cpu$"):
        assert torch.equal(norm(X.long()), plain(X.long()))


def test_autocast_and_grad_mode_are_branches_too():
    def formula(m, x):
        return rms(x, m.eps) * (1 + torch.is_grad_enabled() + 2 * torch.is_autocast_enabled("cpu"))

    plain, norm = pair(formula)
    for mode in torch.enable_grad(), torch.no_grad(), torch.inference_mode(), torch.autocast("cpu"):
        with mode:
            assert_close(norm(X), plain(X))


CHANGES = {
    "eps": lambda m: setattr(m, "eps", 1.0),
    "configuration": lambda m: setattr(m.config.inner, "gain", 3),
    "weight": lambda m: m.weight.data.add_(1),
    "new_weight": lambda m: setattr(m, "weight", nn.Parameter(torch.ones(6, 1, 1))),
    "part": lambda m: setattr(m, "act", nn.Tanh()),
    "attribute_of_a_part": lambda m: setattr(m.act, "negative_slope", 0.5),
}


@dataclass(slots=True)
class Settings:
    gain: int


def configured():
    plain = randomized(
        Formula(lambda m, x: m.act(rms(x, m.eps) * (m.config.inner.gain + m.weight)))
    )
    plain.config, plain.act = SimpleNamespace(inner=Settings(1)), nn.LeakyReLU()
    return plain, convert(copy.deepcopy(plain))


@pytest.mark.parametrize("change", CHANGES)
def test_a_later_change_is_followed(change, device_calls):
    plain, norm = configured()
    before = norm(X)
    CHANGES[change](plain), CHANGES[change](norm)
    assert not torch.equal(norm(X), before) and len(device_calls) == 2
    assert_close(norm(X), plain(X))


def test_a_hook_on_a_part_is_never_bypassed():
    plain, norm = configured()
    expected = plain(X) + 1
    norm(X)
    for module in plain, norm:
        module.act.register_forward_hook(lambda _, inputs, y: y + 1)
    assert report(plain).skipped == {"": "Formula has a hook on one of its parts"}
    with pytest.warns(RuntimeWarning, match="it has a hook on one of its parts$"):
        assert torch.equal(norm(X), expected)


def test_training_is_refused_where_it_would_differ():
    norm = convert(Formula(NORMS["mish"]))
    with pytest.raises(RuntimeError, match=r"^vknorm.Formula is in training mode and calls "):
        norm(X)
    with pytest.raises(RuntimeError, match=r"^vknorm.Formula is in training mode and needs grad"):
        convert(Formula(NORMS["layer"]))(X)
    with pytest.raises(RuntimeError, match=r"^vknorm is for inference and computes no gradients"):
        norm.eval()(X.clone().requires_grad_()).sum().backward()


def test_bad_input_gets_the_modules_own_error():
    plain, norm = pair(NORMS["rms"])
    with pytest.raises(RuntimeError) as expected:
        plain(sample(2, 5))
    with raises(RuntimeError, str(expected.value)):
        norm(sample(2, 5))
    assert norm(x=X[:0]).shape == (0, 6, 3, 6)


def test_a_model_without_weights_yet_is_recognized():
    with torch.device("meta"):
        norm = convert(Formula(frozen))
    plain = randomized(Formula(frozen))
    norm.eval().load_state_dict(plain.state_dict(), assign=True)
    assert report(norm).swapped
    assert_close(norm(X), plain(X))


def test_pickling_and_revert(device_calls):
    plain, norm = pair(frozen)
    expected, stored = norm(X), pickle.dumps(norm, 2)
    twin = pickle.loads(stored)
    assert type(twin) is type(norm) and torch.equal(twin(X), expected) and len(device_calls) == 2
    assert type(revert(twin)) is Formula and vars(twin).keys() == vars(plain).keys()
    assert torch.equal(twin(X), plain(X))

    maker, (version, cls), _ = norm.__reduce_ex__(2)
    assert b"cvknorm.torch._recognized\n_new_recognized\n" in stored and version == 1
    with raises(
        ValueError, "this model was saved by a newer vknorm, in format 2; this one reads 1"
    ):
        maker(2, cls)


def recognized_network():
    names = "rms", "frozen_relu", "f_layer", "rms_one_plus", "f_instance", "layer_channels", "swish"
    plain = randomized(nn.Sequential(*(Formula(NORMS[name]) for name in names)))
    return plain, convert(copy.deepcopy(plain))


@torch.no_grad()
def test_compile_makes_one_graph_for_any_batch(fresh_compiler, device_calls):
    graphs, (_, model) = [], recognized_network()
    compiled = torch.compile(
        model, backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True, dynamic=True
    )
    for x in sample(2, 6, 3, 6), sample(4, 6, 5, 6):
        y, expected = compiled(x), model(x)
        assert torch.equal(y, expected) and y.stride() == expected.stride()
    assert (len(graphs), len(device_calls)) == (1, 4 * len(model))


@torch.no_grad()
def test_compile_follows_branches_sizes_and_attributes(fresh_compiler):
    plain, norm = pair(sized)
    compiled = torch.compile(norm, backend="aot_eager", fullgraph=True, dynamic=True)
    for rows, eps in (2, 0.1), (4, 0.1), (5, 0.1), (5, 2.0):
        plain.eps = norm.eps = eps
        assert_close(compiled(sample(rows, 6)), plain(sample(rows, 6)))
    with pytest.warns(RuntimeWarning, match="runs in PyTorch"):
        assert_close(compiled(sample(7, 6)), plain(sample(7, 6)))

    torch.compiler.reset()
    plain, norm = configured()
    compiled = torch.compile(norm, backend="aot_eager", fullgraph=True, dynamic=True)
    for gain in 0.5, 1.5:
        plain.config.gain = norm.config.gain = gain
        assert_close(compiled(X), plain(X))


def test_export(device_calls):
    _, model = recognized_network()
    program = torch.export.export(model, (X,), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}])
    assert not any("aten.mean" in str(node.target) for node in program.graph.nodes)
    x = sample(5, 6, 3, 6)
    assert torch.equal(program.module()(x), model(x)) and len(device_calls) == 2 * len(model)


def test_export_knows_the_input_by_its_own_name():
    norm = convert(randomized(Formula(lambda m, x: rms(x, m.eps))))
    program = torch.export.export(norm, (X,), dynamic_shapes={"x": {0: torch.export.Dim.DYNAMIC}})
    assert torch.equal(program.module()(x := sample(5, 6, 3, 6)), norm(x=x))
