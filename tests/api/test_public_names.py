"""Whatever is public is promised for good, so nothing may become public by accident."""

import importlib
import inspect
import pkgutil
import typing

import pytest

import vknorm

ON_FIRST_USE = {"onnx", "testing", "torch"}


def public(names):
    # pytest adds names with an @ to the modules of an installed package that has a plugin.
    return {name for name in names if not name.startswith(("_", "@"))}


def package_of(part):
    marks = [pytest.mark.frameworks] if part in ("onnx", "torch") else []
    return pytest.param(f"vknorm.{part}", marks=marks)


@pytest.mark.parametrize("name", ["vknorm", *map(package_of, sorted(ON_FIRST_USE))])
def test_a_package_shows_only_what_it_lists(name):
    package = importlib.import_module(name)
    modules = [module.name for module in pkgutil.iter_modules(package.__path__)]
    unlisted = ON_FIRST_USE if package is vknorm else set()
    assert public([*vars(package), *modules]) == {*package.__all__, *unlisted}


@pytest.mark.parametrize("name", ["group_norm", "moments", "DeviceInfo", "asarray", "capture"])
def test_tools_can_read_the_source_and_the_types(name):
    public = getattr(vknorm, name)
    assert name in inspect.getsource(public) and typing.get_type_hints(public)
    assert inspect.unwrap(public) is public
