"""`vknorm run`: the right numbers, and no harm from bad files."""

import io
import os
import pickle
import random
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from command_line import contents, is_refused, succeeds

from vknorm._cli import npy
from vknorm._ops.declaration import OPERATIONS
from vknorm.testing import assert_accurate

SHAPE = (2, 6, 5, 7)
rng = np.random.default_rng(0)
X, RESIDUAL = rng.standard_normal((2, *SHAPE), dtype=np.float32)
C1, C2, C3, C4 = rng.uniform(0.5, 1.5, (4, 6)).astype(np.float32)
W1, W2 = rng.uniform(0.5, 1.5, (2, 5, 7)).astype(np.float32)

# Operation -> flags, and the same call's keywords. An array's flag is made from its keyword.
CALLS = {
    "group_norm": (
        "--num-groups 3 --eps 0.5 --activation leaky_relu,0.25",
        dict(num_groups=3, eps=0.5, activation=("leaky_relu", 0.25), weight=C1, pre_bias=C2),
    ),
    "instance_norm": ("--channel-axis -1", dict(channel_axis=-1, residual=RESIDUAL)),
    "layer_norm": ("--normalized-shape 5,7", dict(normalized_shape=(5, 7), weight=W1, bias=W2)),
    "rms_norm": ("--normalized-shape 7", dict(normalized_shape=7, weight=W1[0])),
    "batch_norm": ("--activation SiLU", dict(activation="silu", mean=C1, var=C2, bias=C3)),
    "local_response_norm": (
        "--size 2 --alpha 2 --beta -5e-1 --k 3 --window onnx --within-channel",
        dict(size=2, alpha=2, beta=-0.5, k=3, window="onnx", within_channel=True),
    ),
    "normalize": ("--p 1 --axis 2", dict(p=1, axis=2)),
    "scale_shift": ("--activation clip,-1,2", dict(activation=("clip", -1, 2), scale=C1, shift=C2)),
    "softmax": ("--scale 0.5", dict(scale=0.5, mask=W1 > 0.7)),
    "log_softmax": ("--axis 1", dict(axis=1, mask=W2)),
    "moments": ("--axes -2,-1 --keepdims", dict(axes=(-2, -1), keepdims=True)),
    "coefficients": ("--eps 1", dict(eps=1, var=C2, weight=C3, bias=C4)),
}
IS_A_FOLDER = "Permission denied" if sys.platform == "win32" else "Is a directory"
IS_NO_FOLDER = "No such file or directory" if sys.platform == "win32" else "Not a directory"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)


@pytest.mark.parametrize("name", OPERATIONS)
def test_each_operation(name):
    flags, keywords = CALLS[name]
    lead = C1 if name == "coefficients" else X
    np.save("x.npy", lead)
    for key, value in keywords.items():
        if isinstance(value, np.ndarray):
            np.save(key, value)
            flags += f" --{key.replace('_', '-')} {key}.npy"
    pair = name in ("moments", "coefficients")
    succeeds(f"run {name} x.npy -o a.npy {'b.npy' * pair} {flags}")
    result = (np.load("a.npy"), np.load("b.npy")) if pair else np.load("a.npy")
    assert_accurate(result, name, lead, **keywords)


def test_packed_channels():
    np.save("x.npy", X.reshape(2, 3, 2, 5, 7).transpose(0, 1, 3, 4, 2))
    np.save("w.npy", C1)
    succeeds("run group_norm x.npy -o y.npy --num-groups 2 --weight w.npy --channel-axis 1,-1")
    unpacked = np.load("y.npy").transpose(0, 1, 4, 2, 3).reshape(SHAPE)
    assert_accurate(unpacked, "group_norm", X, 2, C1)


@pytest.mark.parametrize(
    ("flags", "out", "total"),
    [("", "f2", "f4"), ("--out-dtype float32 --sum-out-dtype float16", "f4", "f2")],
)
def test_outputs_may_be_the_inputs_and_have_their_own_dtypes(flags, out, total):
    x = X.astype(np.float16)
    np.save("x.npy", x)
    np.save("r.npy", RESIDUAL)
    succeeds(
        f"run rms_norm x.npy -o x.npy --normalized-shape 7 --residual r.npy --sum-out r.npy {flags}"
    )
    y, s = np.load("x.npy"), np.load("r.npy")
    assert (y.dtype, s.dtype) == (out, total)
    assert_accurate(y, "rms_norm", x, 7, residual=RESIDUAL)
    np.testing.assert_array_max_ulp(s, (x + RESIDUAL).astype(total), 1)


@pytest.mark.parametrize(
    "x",
    [np.asfortranarray(X), X.astype(">f8"), (X * 9).astype(np.int8), X > 0, X[:0]],
    ids=["fortran", "swapped", "int8", "bool", "empty"],
)
def test_kinds_of_file(x):
    np.save("x.npy", x)
    succeeds("run normalize x.npy -o y --profile minimum")
    assert np.load("y").dtype == np.float32
    assert_accurate(np.load("y"), "normalize", x)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_each_version_of_the_format(version):
    with open("x.npy", "wb") as file:
        np.lib.format.write_array(file, X, version)
    np.testing.assert_array_equal(npy.load(Path("x.npy")), X)


def saved(array, save=np.save):
    file = io.BytesIO()
    save(file, array)
    return file.getvalue()


def header(shape):
    fields = {"descr": "<f4", "fortran_order": False, "shape": shape}
    return saved(fields, np.lib.format.write_array_header_1_0)


class MakesAFolder:
    """Unpickling this would change the working directory's contents, which `is_refused` sees."""

    def __reduce__(self):
        return os.mkdir, ("unpickled",)


BAD_FILES = {
    "empty": (b"", "is empty"),
    "text": (b"1, 2, 3, 4, 5", "is not a .npy file"),
    "cut magic": (saved(X)[:4], "has a truncated or damaged header"),
    "cut header": (saved(X)[:40], "has a truncated or damaged header"),
    "negative": (header((-2, -2)) + bytes(16), "has a truncated or damaged header"),
    "cut data": (
        saved(X)[:-1],
        "is truncated: float32 of shape (2, 6, 5, 7) needs 1,680 bytes, and it has 1,679",
    ),
    "huge claim": (
        header((10**15,)),
        "is truncated: float32 of shape (1000000000000000,) needs 4,000,000,000,000,000 bytes, "
        "and it has 0",
    ),
    "objects": (
        saved(np.array([MakesAFolder()])),
        "holds pickled objects, which vknorm never loads",
    ),
    "pickle": (
        pickle.dumps(MakesAFolder()),
        "is a pickle, which vknorm never loads; save the array with numpy.save",
    ),
    "npz": (
        saved(X, np.savez),
        "is a zip archive, such as an .npz or a PyTorch file; save the one array with numpy.save",
    ),
    "complex": (saved(X * 1j), "must hold real numbers; got dtype complex64"),
    "bfloat16": (
        saved(X.astype(ml_dtypes.bfloat16)),
        "must hold real numbers; got dtype |V2 (bfloat16? .npy cannot name it; save it as float32)",
    ),
}


@pytest.mark.parametrize("kind", BAD_FILES)
@pytest.mark.parametrize("inputs", ["bad.npy", "x.npy --weight bad.npy"])
def test_bad_files(kind, inputs):
    content, message = BAD_FILES[kind]
    Path("bad.npy").write_bytes(content)
    Path("y.npy").write_text("old")
    is_refused(f"run instance_norm {inputs} -o y.npy", f"bad.npy {message}")


@pytest.mark.filterwarnings("ignore")  # NumPy warns about some odd headers that it can read
def test_a_damaged_header_is_read_as_numpy_reads_it_or_refused_by_name():
    chance, path = random.Random(0), Path("bad.npy")
    for _ in range(2000):
        content = bytearray(saved(X))
        content[chance.randrange(76)] = chance.choice(b"\0\n\xff (),'{}[]:-019OUVbfLT\\")
        path.write_bytes(content)
        try:
            array = npy.load(path)
        except (ValueError, TypeError) as error:
            assert str(error).startswith("bad.npy ")
        else:
            np.testing.assert_array_equal(array, np.load(path), strict=True)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("normalize no.npy -o y.npy", "no.npy: No such file or directory"),
        ("normalize . -o y.npy", f".: {IS_A_FOLDER}"),
        ("normalize x.npy -o .", f".: {IS_A_FOLDER}"),
        ("normalize x.npy -o no/y.npy", "no/y.npy: No such file or directory"),
        ("normalize x.npy -o x.npy/y.npy", f"x.npy/y.npy: {IS_NO_FOLDER}"),
        ("normalize x.npy -o x.npy --p 3", "p must be 1 or 2; got 3"),
        (
            "group_norm x.npy -o y.npy --num-groups two",
            "num_groups must be an integer of at least 1; got 'two'",
        ),
        ("moments x.npy --axes 1 -o x.npy no/v.npy", "no/v.npy: No such file or directory"),
        (
            "moments x.npy --axes 1 -o y.npy ./y.npy",
            "each output needs a file of its own; got y.npy twice",
        ),
        ("instance_norm x.npy -o y.npy --sum-out-dtype float16", "--sum-out-dtype needs --sum-out"),
    ],
)
def test_refusals(line, message):
    is_refused(f"run {line}", message)


def process(line, **options):
    command = [sys.executable, "-m", "vknorm", "run", *line.split()]
    return subprocess.run(command, capture_output=True, **options)


@pytest.mark.posix
def test_no_output_changes_if_the_last_does_not_fit():
    import resource

    np.save("x.npy", np.ones((1024, 1024), np.float16))
    Path("y.npy").write_text("old")
    before = contents()
    done = process(
        "rms_norm x.npy -o y.npy --normalized-shape 1024 --sum-out s.npy --sum-out-dtype float32",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (3 << 20, 3 << 20)),
    )
    assert (done.returncode, done.stderr) == (1, b"vknorm: error: s.npy: File too large\n")
    assert contents() == before


@pytest.mark.posix
def test_pipes():
    line = "normalize /dev/fd/0 -o /dev/fd/1"
    assert_accurate(np.load(io.BytesIO(process(line, input=saved(X)).stdout)), "normalize", X)
    assert process(line, input=saved(X)[:-4]).stderr == (
        b"vknorm: error: /dev/fd/0 is truncated: float32 of shape (2, 6, 5, 7) needs 1,680 bytes, "
        b"and it has 1,676\n"
    )
