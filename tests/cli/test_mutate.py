"""`vknorm mutate`: the faults that it finds, and what it makes of a command's fate."""

import json
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import filelock
import pytest
from command_line import contents, is_refused, vknorm_command
from edited_shaders import ROOT

from vknorm.testing._faults import faults

SHADER = """#version 450
layout(local_size_x = 4) in;  // naïve: 1 + 1 < 3
layout(binding = 0) buffer Y { float y[]; };
void main() {
    uint i = gl_GlobalInvocationID.x;
    if (i < y.length())
        y[i] = -y[i] * 3.0;
    barrier();
}
"""
CHECK = """
import numpy as np, vknorm.testing
y = np.float32([1, 2, 3])
vknorm.Kernel(%s)(y, threads=3)
assert y.tolist() == [-3, -6, -9]
"""
# It stands in for a user's tests without the time that a device takes.
FATES = """
import faulthandler, os, subprocess, sys
from pathlib import Path
folder = Path(os.environ["VKNORM_MUTATION"])
(folder / "loaded").touch()
assert sys.argv[1:] == ["--", "--n", "-1", "$HOME; a"]
text = (folder / "mutant").read_text("utf-8") if (folder / "mutant").exists() else ""
if "<=" in text:
    holds = "import filelock, time; (lock := filelock.FileLock('held')).acquire(); time.sleep(60)"
    subprocess.run([sys.executable, "-c", holds])
if "6.0" in text:
    faulthandler._read_null()
sys.exit(-1 if " / " in text.replace("//", "") else 0)
"""
LOADS = 'import os; open(os.environ["VKNORM_MUTATION"] + "/loaded", "w")'
PYTHON = shlex.quote(sys.executable)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("my shader.comp").write_bytes(SHADER.replace("\n", "\r\n").encode("utf-8-sig"))
    Path("check.py").write_text(CHECK % "'my shader.comp'")


def changes(text):
    return [(f.kind, text[f.start : f.end], f.new) for f in faults(text)]


def test_the_faults_of_a_shader():
    assert changes(SHADER) == [
        ("comparison", "<", "<="),
        ("store", "y[i] = -y[i] * 3.0", ""),
        ("operator", "*", "/"),
        ("constant", "3.0", "6.0"),
        ("barrier", "barrier()", ""),
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("#if A > 1\n#include <a-1>\n#endif\n/* 1 +\n2 */ shared float s[64];", []),
        (
            "#define N 0xffu\n#define F(a) (a + .0f)",
            [("0xffu", "0x100u"), ("+", "-"), (".0f", "1.0f")],
        ),
        ("{ return -1e-3; }", [("1e-3", "0.002")]),
        ("{ for (a = b; a; a++) f(min(a, b)); }", [("f(min(a, b))", ""), ("min", "max")]),
        ("#define A(n) \\\n { n##_x[i] = \\\n a; }", [("n##_x[i] = \\\n a", "")]),
        ("{ if (a) s += b; else s--; }", [("s += b", ""), ("+=", "-="), ("s--", "")]),
    ],
)
def test_what_is_changed_and_what_is_left(text, expected):
    assert [change[1:] for change in changes(text)] == expected
    assert {fault.planted_in(text).count("\n") for fault in faults(text)} <= {text.count("\n")}


def test_survivors_are_named_and_the_file_is_never_changed():
    before = contents()
    status, out, err = vknorm_command(f"mutate 'my shader.comp' -- {PYTHON} check.py")
    assert (status, contents()) == (1, before)
    assert out == (
        "my shader.comp:6:11: changed `<` to `<=`\n"
        "my shader.comp:8:5: dropped `barrier()`\n"
        "3 of 5 faults caught, 2 missed\n"
    )
    assert err.splitlines()[::4] == ["1/5: 1 missed", "5/5: 2 missed"]


def test_a_dropped_barrier_is_caught_by_a_test_that_only_runs_it():
    """Four invocations are one subgroup on the software drivers, so they never miss it there."""
    Path("swap.glsl").write_text("void wait() { barrier(); }\n")
    Path("swap.comp").write_text("""#version 450
#include "swap.glsl"
layout(local_size_x = 4) in;
layout(binding = 0) buffer Y { float y[]; };
shared float s[4];
void main() { uint i = gl_LocalInvocationIndex; s[i] = y[i]; wait(); y[i] = s[3 - i]; }
""")
    Path("check.py").write_text("""import numpy as np, vknorm.testing
with vknorm.testing.guarded():
    vknorm.Kernel("swap.comp")(np.ones(4, np.float32), threads=4)
""")
    status, out, _ = vknorm_command(f"mutate swap.glsl -- {PYTHON} check.py")
    assert (status, out) == (0, "1 of 1 faults caught, 0 missed\n")


def test_an_include_and_a_fault_that_does_not_compile():
    Path("three.glsl").write_text("const int[] FACTORS = int[1](3);\n")
    main = SHADER.replace("3.0", "FACTORS[0]").replace("void", '#include "three.glsl"\nvoid')
    Path("check.py").write_text(
        CHECK % ascii(main.replace("three.glsl", str(Path("three.glsl").resolve())) + "\n")
    )
    status, out, _ = vknorm_command(f"mutate three.glsl -- {PYTHON} check.py")
    assert (status, out) == (0, "1 of 1 faults caught, 0 missed; 1 more did not compile\n")


def test_a_hang_or_a_crash_is_caught_and_the_report_has_it_all():
    Path("fates.py").write_text(FATES)
    command = [sys.executable, "fates.py", "--", "--n", "-1", "$HOME; a"]
    _, out, _ = vknorm_command(
        f"mutate 'my shader.comp' --timeout 2 --json r -- {shlex.join(command)}"
    )
    assert out.endswith("\n3 of 5 faults caught (1 hung, 1 crashed), 2 missed\n")
    report = json.loads(Path("r").read_text())
    assert (report["format"], report["version"], report["command"]) == ("vknorm-mutate", 1, command)
    assert report["complete"] is True
    outcomes = [fault.pop("outcome") for fault in report["faults"]]
    assert outcomes == ["hung", "survived", "caught", "crashed", "survived"]
    assert report["faults"][0] == {
        "line": 6,
        "column": 11,
        "kind": "comparison",
        "old": "<",
        "new": "<=",
    }
    with filelock.FileLock("held", timeout=20):  # the hung command's own child has gone too
        pass


# The first two faults survive, and on the third it reports its process and hangs.
HANGS = """touch "$VKNORM_MUTATION/loaded"
if grep -qs '/ *3' "$VKNORM_MUTATION/mutant"; then
    echo $$ > pid; mv pid hanging; exec sleep 60
fi"""


def hanging_run(*launcher):
    """Return `vknorm mutate`, once its command hangs, and that command's process id."""

    def as_in_a_terminal():
        for number in signal.SIGINT, signal.SIGQUIT, signal.SIGHUP:
            signal.signal(number, signal.SIG_DFL)

    os.mkdir("temporary")
    mutate = "mutate", "my shader.comp", "--timeout", "600", "--json", "r"
    process = subprocess.Popen(
        [*launcher, sys.executable, "-m", "vknorm", *mutate, "--", "sh", "-c", HANGS],
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
        env=os.environ | {"TMPDIR": os.path.abspath("temporary")},
        preexec_fn=as_in_a_terminal,
    )
    while process.poll() is None and not Path("hanging").exists():
        time.sleep(0.01)
    return process, int(Path("hanging").read_text())


@pytest.mark.posix
@pytest.mark.parametrize("name", ["SIGHUP", "SIGTERM", "SIGINT", "SIGQUIT"])
def test_a_signal_ends_the_hung_command_and_keeps_the_results(name):
    process, command = hanging_run()
    process.send_signal(signal.Signals[name])
    out, _ = process.communicate()
    with pytest.raises(ProcessLookupError):
        os.kill(command, 0)
    assert process.returncode == 128 + signal.Signals[name]
    assert out.endswith("\n0 of 2 faults caught, 2 missed; stopped with 3 not tried\n")
    report = json.loads(Path("r").read_text())
    assert report["complete"] is False
    assert [fault["outcome"] for fault in report["faults"]] == ["survived", "survived"]
    assert os.listdir("temporary") == []


@pytest.mark.posix
def test_the_report_is_kept_when_the_terminal_has_gone():
    process, _ = hanging_run()
    process.stdout.close()
    process.send_signal(signal.SIGHUP)
    process.wait()
    assert len(json.loads(Path("r").read_text())["faults"]) == 2


@pytest.mark.posix
def test_nohup_still_protects_a_run():
    process, command = hanging_run("nohup")
    process.send_signal(signal.SIGHUP)
    os.kill(command, signal.SIGKILL)
    assert process.communicate()[0].endswith("\n1 of 5 faults caught (1 crashed), 4 missed\n")


def test_a_sample_follows_its_seed():
    touch = shlex.join([sys.executable, "-c", LOADS])
    a, b, c = (
        vknorm_command(f"mutate 'my shader.comp' --sample 2 --seed {n} -- {touch}").out
        for n in (1, 1, 2)
    )
    assert a == b != c and a.endswith("0 of 2 faults caught, 2 missed\n")


@pytest.mark.slow
def test_one_of_our_own_shaders_against_the_check():
    case = "group_norm-bfloat16-2x19x23x12-ramp-nhwc-fused-one_pass+minimum+small"
    check = f"{PYTHON} -m vknorm check {case}"
    status, out, _ = vknorm_command(f"mutate {ROOT}/shaders/copy.comp -- {check}")
    assert (status, out) == (0, "5 of 5 faults caught, 0 missed\n")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (
            f"'my shader.comp' --json r -- {PYTHON} -c 'exit(1)'",
            f"`{PYTHON} -c 'exit(1)'` fails with status 1 with no fault",
        ),
        (
            f"'my shader.comp' -- {PYTHON} -c pass",
            f"`{PYTHON} -c pass` never loads my shader.comp as GLSL through vknorm",
        ),
        ("'my shader.comp' -- absent", "absent: No such file or directory"),
        (
            "'my shader.comp'",
            "give the command after --, as in `vknorm mutate a.comp -- pytest -x`",
        ),
        ("'my shader.comp' --sample 0 -- true", "--sample must be more than 0; got 0"),
        (
            "'my shader.comp' --json './my shader.comp' -- true",
            "--json my shader.comp would replace the input; give it another name",
        ),
        ("absent.comp -- true", "absent.comp: No such file or directory"),
        (f"{os.devnull} -- true", f"{os.devnull} has no code to plant a fault in"),
        pytest.param(
            "/dev/zero -- true",
            "/dev/zero is over 8 MiB, the most for a shader",
            marks=pytest.mark.posix,
        ),
    ],
)
def test_refusals(line, message):
    is_refused(f"mutate {line}", message, status=2)
