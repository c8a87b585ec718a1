"""All the cases, in their order. Most families have a file of their own.

Compiling a pipeline takes a software driver far longer than running a case. So values and sizes,
which need no new pipeline, are crossed with every plan; types and options are spread out.
"""

import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from vknorm._api.internal import probe
from vknorm.testing import (
    _array_cases,
    _exchange_cases,
    _layout_cases,
    _lrn_cases,
    _norm_cases,
    _softmax_cases,
)
from vknorm.testing._elementwise import elementwise_cases
from vknorm.testing._recipes import COLUMNS, F16, F32, ROWS, layer, nchw, nhwc
from vknorm.testing._tensors import Tensor
from vknorm.testing._trial import Trial
from vknorm.testing._trial import named_trial as _case


def _rare_constants() -> Iterator[Trial]:
    for setup in ("software", "gpu", "gpu+shared"):
        yield _case("probe", Tensor(probe.SHAPE, F32, "question"), setup, quick=True)
    zeros, tiny = Tensor(ROWS, F32, "zeros"), 1e-46
    yield nchw(zeros, "software", "tiny_eps", eps=tiny)
    yield nhwc(replace(zeros, shape=COLUMNS), "one_pass", "tiny_eps", eps=tiny)
    yield _case("normalize", zeros, "one_pass", "tiny_eps", axis=-1, eps=tiny)
    faint = Tensor(ROWS, F32, "tiny")
    yield _case("local_response_norm", faint, "default", "faint_base", size=3, alpha=2.0, k=0.0)
    given: dict[str, Any] = {"mean": Tensor((6,), F32, "zeros"), "var": Tensor((6,), F32, "zeros")}
    yield _case("batch_norm", Tensor(ROWS), "default", "tiny_eps", eps=tiny, **given)
    # Planes of whole packs, since ragged ones hide a quotient that is one too small.
    yield nchw(Tensor((1, 90, 1996), F32, "ramp"), "split+plain", groups=1)


def _real_sizes() -> Iterator[Trial]:
    """The planner's own choices, at sizes where sums drift or overflow."""
    for setup in ("default", "gpu"):
        yield nchw(Tensor((1, 1, 1024, 1024), F32, "narrow"), setup, groups=1)
        yield nchw(Tensor((1, 2, 513, 1025), F32, "constant"), setup)
        yield nchw(Tensor((7, 27)), setup, groups=27)
        yield nhwc(Tensor((1, 48, 48, 320), F32, "narrow"), setup, groups=32)
        yield _case("instance_norm", Tensor((1, 2, 257, 256), F16, "offset"), setup)
        yield layer(Tensor((32, 4096), F32, "spike"), setup)
        yield layer(Tensor((65537, 4)), setup)
        yield layer(Tensor((64, 4096), F32, "offset"), setup)
        yield layer(Tensor((3, 31999), F16, "offset"), setup)


@functools.cache
def all_cases() -> tuple[Trial, ...]:
    families = (
        _norm_cases.hard_values,
        _norm_cases.edge_sizes,
        _norm_cases.few_bindings,
        _norm_cases.fusions,
        _norm_cases.other_norms,
        _norm_cases.moments,
        _norm_cases.given_statistics,
        _norm_cases.activations,
        _lrn_cases.local_response,
        _layout_cases.views,
        _array_cases.conversions,
        _softmax_cases.of_rows,
        _norm_cases.gates,
        elementwise_cases,
        _array_cases.reductions,
        _array_cases.products,
        _exchange_cases.apart,
        _exchange_cases.in_place,
        _norm_cases.small_groups,
        _softmax_cases.of_columns,
        _layout_cases.gaps,
        _layout_cases.turns,
        _layout_cases.packed,
        _rare_constants,
        _real_sizes,
    )
    return tuple(case for family in families for case in family())
