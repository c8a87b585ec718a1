"""`vknorm inspect`."""

import pytest
from command_line import is_refused, vknorm_command
from kernel_support import source

import vknorm


@pytest.fixture(autouse=True)
def shader(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my includes").mkdir()
    (tmp_path / "my includes" / "y.glsl").write_text("layout(binding = 0) buffer Y { float y[]; };")
    text = source('#include "y.glsl"', "y[i] = subgroupAdd(ON);", "local_size_x = SIZE")
    (tmp_path / "a.comp").write_text(text)


def test_it_prints_the_table_and_each_profiles_verdict():
    kernel = vknorm.Kernel("a.comp", defines={"SIZE": 512, "ON": 1}, include_dirs=["my includes"])
    status, out, err = vknorm_command("inspect a.comp -D SIZE=512 -DON -I 'my includes'")
    assert (status, err) == (0, "")
    table, verdicts = out.split("\nprofiles:\n")
    assert table == str(kernel)
    verdicts = dict(line.split(maxsplit=1) for line in verdicts.splitlines())
    features = "subgroupArithmetic, subgroupBasic"
    size = "it needs 512 invocations in a workgroup, and the limit is"
    assert verdicts["minimum"] == (
        "no: it needs Vulkan 1.1, for SPIR-V 1.3, and the limit is Vulkan 1.0; "
        f"it needs {features}; {size} 128"
    )
    assert verdicts["raspberry-pi-5"] == f"no: {size} 256"
    assert verdicts["apple"] == f"yes, if the driver has {features}"


def test_errors():
    is_refused("inspect b.comp", "b.comp: No such file or directory")
    status, _, err = vknorm_command("inspect a.comp -I 'my includes' -D ON")
    assert status == 1
    assert err.startswith("vknorm: error: a.comp does not compile:\na.comp:3: 'SIZE' : undeclared")
