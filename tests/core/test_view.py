"""The arithmetic of views against NumPy, on arrays that hold their own indices."""

import math

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from vknorm._core.view import coalesce, dense, memory_order

seeded = settings(max_examples=150, derandomize=True, database=None, deadline=None)
shapes = arrays.array_shapes(min_dims=0, max_dims=4, min_side=1, max_side=5)


@st.composite
def views(draw, shape=None):
    """A View, and the NumPy view that the same steps give."""
    shape = draw(shapes) if shape is None else shape
    view, array = dense("float32", shape), np.arange(math.prod(shape), dtype=np.int32)
    array = array.reshape(shape)
    for _ in range(draw(st.integers(0, 2))):
        order = draw(st.permutations(range(array.ndim)))
        view, array = view.transpose(order), array.transpose(order)
        steps = st.sampled_from([slice(None), slice(None, None, -1), slice(None, None, 2)])
        key = tuple(
            draw(steps | st.integers(-n, n - 1) | st.just(slice(n // 2, None))) for n in array.shape
        )
        view, array = view.select(key), array[(*key, ...)]
    return view, array


def indices(view):
    grids = np.indices(view.shape, sparse=True)
    steps = (grid * stride for grid, stride in zip(grids, view.strides, strict=True))
    return np.broadcast_to(sum(steps, view.offset), view.shape)


@seeded
@given(views(), st.data())
def test_any_basic_index(pair, data):
    view, array = pair
    key = data.draw(arrays.basic_indices(array.shape, allow_newaxis=True))
    selected = view.select(key if isinstance(key, tuple) else (key,))
    assert selected.shape == array[key].shape
    np.testing.assert_array_equal(indices(selected), array[key])


@seeded
@given(views())
def test_size_extent_and_density(pair):
    view, array = pair
    assert view.size == array.size
    assert tuple(view.offset + end for end in view.extent) == (array.min(), array.max() + 1)
    assert view.buffer_bytes == 4 * (array.max() + 1)
    assert view.is_dense(range(array.ndim)) == array.flags.c_contiguous
    assert view.is_dense(range(array.ndim)[::-1]) == array.flags.f_contiguous


@seeded
@given(views())
def test_a_dense_copy_is_laid_out_like_numpys(pair):
    view, array = pair
    like = dense("float32", view.shape, view.order)
    np.testing.assert_array_equal(array.copy("K").ravel("K")[indices(like)], array)


@seeded
@given(views(), st.data())
def test_reshape_is_a_view_exactly_where_numpys_is(pair, data):
    view, array = pair
    shape, left = [], array.size
    for _ in range(data.draw(st.integers(0, 3))):
        shape.append(data.draw(st.sampled_from([n for n in range(1, left + 1) if left % n == 0])))
        left //= shape[-1]
    got, expected = view.reshape((*shape, left)), array.reshape(*shape, left)
    assert (got is not None) == np.shares_memory(array, expected)
    if got is not None:
        np.testing.assert_array_equal(indices(got), expected)


@seeded
@given(views())
def test_broadcast(pair):
    view, array = pair
    shape = (2, *(3 if n == 1 else n for n in array.shape))
    np.testing.assert_array_equal(indices(view.broadcast(shape)), np.broadcast_to(array, shape))


@seeded
@given(views())
def test_coalescing_keeps_the_elements_in_order(pair):
    view, array = pair
    runs = coalesce([view])
    merged = view._replace(shape=tuple(n for n, _ in runs), strides=tuple(s for _, (s,) in runs))
    np.testing.assert_array_equal(indices(merged).ravel(), array.ravel())
    assert len(runs) <= 1 or not array.flags.c_contiguous


@seeded
@given(shapes.flatmap(lambda shape: st.tuples(views(shape), views(shape))))
def test_overlap_is_exact(pairs):
    (a, a_array), (b, b_array) = pairs
    assert a.overlaps(b) == bool(set(a_array.flat) & set(b_array.flat))
    assert a.coincides(b) == np.array_equal(a_array, b_array)
    assert not a.overlaps(b._replace(slot=1))


def test_overlap_counts_bytes_across_dtypes():
    words, halves = dense("float32", (2,)), dense("float16", (2,))
    assert [words.overlaps(halves._replace(offset=at)) for at in (0, 3, 4)] == [True, True, False]
    assert not words.coincides(halves)


def test_a_broadcast_array_counts_as_c_order():
    assert memory_order((2, 3, 4), (1, 0, 2)) == (0, 1, 2)
