"""The build asks for the pinned glslang only where pip can get it."""

import importlib.metadata
import runpy
import sys
from pathlib import Path
from unittest.mock import MagicMock

import pytest
from packaging import tags
from packaging.requirements import Requirement

BACKEND = Path(__file__).parents[1] / "tools" / "build_backend.py"


def shaders_extra():
    requirements = map(Requirement, importlib.metadata.requires("vknorm"))
    return [f"{r.name}{r.specifier}" for r in requirements if "shaders" in str(r.marker)]


@pytest.mark.parametrize("kind", ["wheel", "editable"])
@pytest.mark.parametrize(
    ("platforms", "has_wheel"),
    [
        (["manylinux_2_36_x86_64", "manylinux_2_28_x86_64", "linux_x86_64"], True),
        (["manylinux_2_17_x86_64", "linux_x86_64"], False),
        (["musllinux_1_2_aarch64", "musllinux_1_1_aarch64", "linux_aarch64"], False),
        (["linux_aarch64"], False),  # Termux
        (["manylinux_2_28_armv7l", "linux_armv8l"], False),  # 32 bits on a 64-bit kernel
        (list(tags.mac_platforms((11, 0), "arm64")), False),
        (list(tags.mac_platforms((15, 0), "arm64")), True),
        (["win_amd64"], False),
    ],
)
def test_glslang_is_required_where_it_has_a_wheel(monkeypatch, kind, platforms, has_wheel):
    hook = f"get_requires_for_build_{kind}"
    # The real one is only in the environment of a build.
    scikit_build = MagicMock(**{f"build.{hook}.return_value": ["cmake"]})
    monkeypatch.setitem(sys.modules, "scikit_build_core", scikit_build)
    monkeypatch.setitem(sys.modules, "scikit_build_core.build", scikit_build.build)
    monkeypatch.setattr(tags, "platform_tags", lambda: platforms)
    required = runpy.run_path(str(BACKEND))[hook]()
    assert required == ["cmake", *(shaders_extra() if has_wheel else [])]
