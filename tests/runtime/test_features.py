"""The numbers and names that are written out in Python, against Vulkan's own header."""

import re
from pathlib import Path

import pytest
from kernel_support import NEWER

from vknorm._runtime import features
from vknorm._shaders import grammar, images, needs

pytestmark = pytest.mark.drivers

KNOWN = {name for structure in features.STRUCTURES for name in structure.members.split()}


@pytest.fixture(scope="module")
def header():
    folder = NEWER if NEWER.exists() else Path("/usr")
    return (folder / "include" / "vulkan" / "vulkan_core.h").read_text()


def numbers(header, prefix):
    return {name: int(n, 0) for name, n in re.findall(rf"\b{prefix}(\w+) = (\d\w*),", header)}


def sections(header):
    """The text that each version and each extension adds."""
    _, *parts = re.split(r"^#define (VK_VERSION_1_\d|VK_[A-Z]+_\w*[a-z]\w*) 1$", header, flags=re.M)
    return dict(zip(parts[::2], parts[1::2], strict=True))


def structure_of(header, number):
    """Return its name and its members."""
    types = {n: name for name, n in numbers(header, "VK_STRUCTURE_TYPE_").items()}
    name = "Vk" + (types[number] if number else "PhysicalDeviceFeatures").replace("_", "")
    found = re.search(rf"typedef struct ({name}) {{(.*?)}}", header, re.I | re.S)
    return found[1], re.findall(r"VkBool32 +(\w+);", found[2])


@pytest.mark.parametrize("structure", features.STRUCTURES, ids=lambda s: s.extension or "core")
def test_a_structure_is_as_in_the_header(header, structure):
    if structure.since is None and structure.extension not in header:
        pytest.skip("the extension is newer than this header")
    name, members = structure_of(header, structure.type)
    ours = structure.members.split()
    assert len(ours) <= len(members)
    assert ours == [b if a != "-" else a for a, b in zip(ours, members, strict=False)]
    home = structure.extension if structure.since is None else f"VK_VERSION_1_{structure.since}"
    # vknorm asks for Vulkan 1.3 at the most, so what 1.4 took in is still an extension to it.
    later = sections(header).get("VK_VERSION_1_4", "") if structure.since is None else ""
    assert f"typedef struct {name} {{" in sections(header)[home] + later
    if structure.type:
        assert re.search(rf"\b{name}\b", sections(header)[structure.extension])


@pytest.mark.parametrize("name", features.PLAIN_EXTENSIONS)
def test_a_plain_extension_is_asked_for_until_it_is_core(header, name):
    assert "Features" not in sections(header)[name]
    since = features.PLAIN_EXTENSIONS[name]
    for minor in range(4):
        assert features.request((), minor, {name})[0] == [name] * (since is None or minor < since)
        assert features.request((), minor, ())[0] == []


def test_subgroup_features_are_in_the_order_of_their_bits(header):
    bits = numbers(header, "VK_SUBGROUP_FEATURE_")
    for bit, name in enumerate(needs.SUBGROUP_FEATURES):
        words = re.findall("[A-Z][a-z]*", name)
        assert bits["_".join([*words, "bit"]).upper()] == 1 << bit


@pytest.mark.parametrize("format", images.FORMATS.values(), ids=lambda format: format.name)
def test_a_format_has_vulkans_number(header, format):
    channels, bits, ending = re.fullmatch(r"([rgba]+)(\d+)(.*)", format.name).groups()
    kind, dtype, scalar = {
        "f": ("SFLOAT", "float", "float32"),
        "": ("UNORM", "uint", "float32"),
        "_snorm": ("SNORM", "int", "float32"),
        "ui": ("UINT", "uint", "uint32"),
        "i": ("SINT", "int", "int32"),
    }[ending]
    name = "".join(channel + bits for channel in channels.upper())
    number = numbers(header, "VK_FORMAT_")[f"{name}_{kind}"]
    assert format[1:] == (number, dtype + bits, len(channels), scalar)


def test_every_feature_that_a_shader_can_need_can_be_switched_on():
    names = set().union(*map(needs.of_capability, grammar.numbers("Capability")))
    names = {name for name in names if not name.startswith("SPIR-V capability")}
    for path in Path(needs.__file__).parent.glob("*.py"):
        if path.stem in ("needs", "usage", "reflection"):
            names.update(re.findall(r'"([a-z]+[A-Z]\w+|maintenance\d)"', path.read_text()))
    # The atomics that SPIR-V allows. No dtype makes an image of 64-bit integers.
    floats = [f"Float{n}Atomic{kind}" for n in (16, 32, 64) for kind in ("s", "Add", "MinMax")]
    names |= {f"shader{at}{kind}" for at in ("Buffer", "Shared") for kind in floats}
    names |= {f"shader{at}Int64Atomics" for at in ("Buffer", "Shared")}
    names |= {f"shaderImage{kind}" for kind in floats if "32" in kind}
    of_pipelines = "pipelineRobustness", "subgroupSizeControl", "computeFullSubgroups"
    of_matrices = "cooperativeMatrixRobustBufferAccess", "cooperativeMatrixFlexibleDimensions"
    assert names ^ KNOWN == {"-", *of_pipelines, *of_matrices, *needs.SUBGROUP_FEATURES}
