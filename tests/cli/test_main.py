"""What all subcommands share: help, version, and how the command ends."""

import ast
import os
import pkgutil
import signal
import subprocess
import sys
import sysconfig
import time
import warnings
from pathlib import Path

import numpy as np
import pytest
from command_line import contents, is_refused, succeeds, vknorm_command
from support import hides_the_drivers

import vknorm
from vknorm._cli import flags, npy
from vknorm._ops.declaration import OPERATIONS

MODULE = [sys.executable, "-m", "vknorm"]
SCRIPT = [str(Path(sysconfig.get_path("scripts"), "vknorm"))]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    for name, shape in {"x": (2, 64, 8, 8), "r": (2, 64, 8, 8), "w": 64, "b": 64}.items():
        np.save(name, rng.standard_normal(shape, dtype=np.float32))


def examples(command):
    status, out, err = vknorm_command(f"{command} --help")
    assert (status, err) == (0, "")
    lines = out.partition("\nexamples:\n")[2].splitlines()
    return [line.removeprefix("  vknorm ") for line in lines if line.startswith("  vknorm ")]


@pytest.mark.parametrize("launcher", [MODULE, SCRIPT], ids=["module", "script"])
def test_version_and_exit_status(launcher):
    def outcome(line):
        done = subprocess.run(launcher + line.split(), capture_output=True, text=True)
        return done.returncode, done.stdout, done.stderr

    assert outcome("--version") == (0, f"vknorm {vknorm.__version__}\n", "")
    missing = "vknorm: error: no.npy: No such file or directory\n"
    assert outcome("run normalize no.npy -o y.npy") == (1, "", missing)


@pytest.mark.parametrize("command", ["", "run", "export"])
def test_the_examples_in_the_help_work(command):
    lines = examples(command)
    assert len(lines) >= 3
    for line in lines:
        assert vknorm_command(line)[::2] == (0, ""), line


@pytest.mark.parametrize("command", ["run", "export"])
@pytest.mark.parametrize("name", OPERATIONS)
def test_an_operations_help_has_its_flags_and_an_example(command, name):
    lines = examples(f"{command} {name}")
    assert lines and all(line.startswith(f"{command} {name} ") for line in lines)
    words = vknorm_command(f"{command} {name} --help").out.split()
    for argument in {*OPERATIONS[name].arrays[1:], *OPERATIONS[name].options} - {"out"}:
        assert "--" + argument.replace("_", "-") in words


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "the following arguments are required: COMMAND (see `vknorm --help`)"),
        ("run", "the following arguments are required: OPERATION (see `vknorm run --help`)"),
        (
            "run group_norm x.npy -o y.npy",
            "the following arguments are required: --num-groups "
            "(see `vknorm run group_norm --help`)",
        ),
        (
            "run moments x.npy --axes 1 -o y.npy",
            "argument -o/--output: expected 2 arguments (see `vknorm run moments --help`)",
        ),
        (
            "run normalize x.npy -o y.npy --act relu",
            "unrecognized arguments: --act relu (see `vknorm run normalize --help`)",
        ),
    ],
)
def test_bad_usage_is_one_line(line, message):
    is_refused(line, message, status=2)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("2", 2),
        ("2.0", 2.0),
        ("1e-5", 1e-5),
        ("None", None),
        ("silu", "silu"),
        ("-2,-1", (-2, -1)),
        ("(1, 8)", (1, 8)),
        ("8,", (8,)),
        ("clip,-inf,6", ("clip", -np.inf, 6)),
    ],
)
def test_values(text, value):
    assert repr(flags.literal(text)) == repr(value)


def test_a_warning_is_one_line(monkeypatch):
    load = npy.load
    monkeypatch.setattr(npy, "load", lambda p: warnings.warn("mind", stacklevel=1) or load(p))
    with warnings.catch_warnings():
        warnings.simplefilter("always")
        assert vknorm_command("run normalize x.npy -o y.npy") == (0, "", "vknorm: warning: mind\n")


@hides_the_drivers
def test_no_driver_is_one_line_and_export_needs_none(tmp_path):
    hidden = dict.fromkeys(["VK_DRIVER_FILES", "VK_ICD_FILENAMES"], str(tmp_path / "none.json"))

    def outcome(line):
        command = MODULE + line.split()
        return subprocess.run(command, capture_output=True, text=True, env=os.environ | hidden)

    before = contents()
    done = outcome("run normalize x.npy -o y.npy")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert done.stderr.startswith("vknorm: error: no Vulkan driver")
    assert contents() == before
    assert outcome("export normalize --shape 2,8 -o without").returncode == 0
    succeeds("export normalize --shape 2,8 -o with")
    assert contents("without") == contents("with")


@pytest.mark.posix
@pytest.mark.parametrize(
    ("name", "message"), [("SIGINT", "vknorm: interrupted\n"), ("SIGTERM", ""), ("SIGHUP", "")]
)
def test_a_signal_leaves_the_old_output_and_no_draft(name, message):
    number = signal.Signals[name]
    Path("mean.npy").write_text("old")
    os.mkfifo("var.npy")  # nobody reads it, so the command stops with the mean's draft open
    before = contents()
    with subprocess.Popen(
        [*MODULE, "run", "moments", "x.npy", "--axes", "1", "-o", "mean.npy", "var.npy"],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),  # background jobs ignore some
    ) as process:
        while process.poll() is None and not list(Path().glob(".mean.npy.*")):
            time.sleep(0.01)
        process.send_signal(number)
        assert process.communicate(timeout=120)[1] == message
    assert process.returncode == 128 + number
    assert contents() == before


@pytest.mark.parametrize(
    ("line", "step", "summary"),
    [
        ("check --quick", "check.run_trial", "1 passed, 0 failed, "),
        ("bench --shape 2,32,4,4", "bench.measure", "the geometric mean of 1 of 1 rows"),
    ],
)
def test_a_stopped_run_sums_up_what_it_has_done(monkeypatch, line, step, summary):
    def stop(*_):
        sys.exit(143)

    name = f"vknorm._cli.{step}"
    steps = iter([pkgutil.resolve_name(name), stop])
    monkeypatch.setattr(name, lambda *args: next(steps)(*args))
    status, out, _ = vknorm_command(line)
    assert status == 143 and summary in out.splitlines()[-1]


STUCK = """
import signal, time
from vknorm._cli import signals
signals._SECONDS_TO_CLEAN_UP = 1
with signals.unwinding_on("SIGTERM"):
    try:
        signal.raise_signal(signal.SIGTERM)
    finally:
        signal.raise_signal(signal.SIGTERM)
        time.sleep(600)
"""


@pytest.mark.posix
def test_cleaning_up_outlasts_a_second_signal_but_cannot_hang():
    assert subprocess.run([sys.executable, "-c", STUCK]).returncode == -signal.SIGALRM


def test_a_reader_that_has_left_is_not_reported():
    read, write = os.pipe()
    os.close(read)
    done = subprocess.run([*MODULE, "info"], stdout=write, stderr=subprocess.PIPE)
    os.close(write)
    assert (done.returncode, done.stderr) == (1, b"")


def test_a_name_outside_the_encoding_of_a_pipe_is_escaped():
    Path("影.comp").write_text("#version 450\nvoid main() { barrier(); }\n")
    passes = "import os; open(os.environ['VKNORM_MUTATION'] + '/loaded', 'w')"
    done = subprocess.run(
        [*MODULE, "mutate", "影.comp", "--", sys.executable, "-c", passes],
        capture_output=True,
        text=True,
        env=os.environ | {"PYTHONIOENCODING": "cp1252"},
    )
    assert done.stdout.splitlines()[0] == r"\u5f71.comp:2:15: dropped `barrier()`"


def test_every_message_of_our_own_can_be_printed_in_any_encoding():
    """A user's script may print a failure's text to a pipe, which on Windows is not UTF-8."""
    texts = [
        node.value
        for path in Path(vknorm.__file__).parent.rglob("*.py")
        if not (source := path.read_text("utf-8")).isascii()
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    ]
    assert [text for text in texts if not text.isascii()] == []
