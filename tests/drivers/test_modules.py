"""Every compiled variant, before any driver sees it."""

import re
import subprocess

import pytest
from drivers import dry_run

from vknorm._planning.target import FULL_BINDINGS, Target
from vknorm._shaders.library import library
from vknorm._shaders.specialization import freeze

variants = pytest.mark.parametrize("name", library().names)


def tool(code, *command):
    done = subprocess.run([*command, "-"], input=code, capture_output=True, check=False)
    assert not (done.returncode or done.stderr), done.stderr.decode()
    return done.stdout.decode()


def validate(name, code):
    environment = "vulkan1.1" if "subgroup" in name else "vulkan1.0"
    assert tool(code, "spirv-val", "--target-env", environment) == ""


@variants
def test_it_fits_what_vulkan_guarantees(name):
    shader = library()[name]
    minor, major = shader.code[5:7]
    assert (major, minor) == ((1, 3) if "subgroup" in name else (1, 0))
    places = [binding[:2] for binding in shader.interface.bindings]
    assert places == [(0, index) for index in range(len(places))]  # as an export describes them
    assert len(places) <= (FULL_BINDINGS if "full" in name else 4)
    assert shader.interface.push.size <= 128


@pytest.mark.drivers
@variants
def test_it_is_valid(name):
    validate(name, library()[name].code)


@pytest.mark.drivers
def test_the_validator_can_refuse():
    name = next(name for name in library().names if "subgroup" in name)
    with pytest.raises(AssertionError, match="Invalid SPIR-V binary version"):
        validate("as Vulkan 1.0", library()[name].code)


@pytest.mark.drivers
@pytest.mark.parametrize("kind", ["cpu", "discrete"])
def test_it_stays_valid_with_its_constants_baked_in(kind):
    target = Target(kind, max_invocations=1024, max_bindings=8, subgroups=True)
    for shader, words in dict(iter(dry_run.pipelines(target))).items():  # one for each variant
        validate(shader.name, freeze(shader.code, dict(enumerate(words))))


@pytest.mark.drivers
@variants
def test_it_needs_no_feature_and_waits_only_where_its_name_says(name):
    text = tool(library()[name].code, "spirv-dis")
    allowed = {"Shader"}
    if "subgroup" in name:
        allowed |= {"GroupNonUniform", "GroupNonUniformShuffle"}
    if "int64" in name:
        allowed |= {"Int64"}
    if "short" in name:
        allowed |= {"StorageBuffer16BitAccess"}
    assert {"Shader"} <= set(re.findall(r"OpCapability (\w+)", text)) <= allowed
    extensions = set(re.findall(r'OpExtension "(\w+)"', text))
    assert extensions <= ({"SPV_KHR_16bit_storage"} if "short" in name else set())
    assert "SubgroupSize" not in text  # the size that runs may be another
    assert ("OpControlBarrier" in text) == bool(re.search("shared|subgroup|abreast", name))


@pytest.mark.drivers
@variants
def test_it_translates_to_metal(name):
    version = "20300" if "int64" in name else "20100"  # Metal has 64-bit buffers from 2.3
    metal = tool(library()[name].code, "spirv-cross", "--msl", "--msl-version", version)
    assert "kernel void main0(" in metal
    assert "unimplemented" not in metal
    assert ("simd_shuffle_xor" in metal) == ("subgroup" in name)
