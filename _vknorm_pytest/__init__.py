"""The fixtures `vk_device` and `vk_simulator`. pytest loads this module for every suite, so it
stands outside the package, and imports that only when a test or a flag needs it.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Generator, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import pytest

if TYPE_CHECKING:
    import vknorm
    from vknorm.testing._simulated import Run


class _Choice(NamedTuple):
    device: str | None = None
    profile: str | None = None

    def __str__(self) -> str:
        return "-".join(filter(None, self))


_OPEN = pytest.StashKey["dict[_Choice, vknorm.Device]"]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("vknorm", "testing Vulkan shaders")
    for flag, about in (
        ("device", "an index, a kind or part of a name, or all"),
        ("profile", "a profile such as minimum, none for the device's own limits, or all"),
    ):
        text = f"{about}; may be repeated"
        group.addoption(
            f"--vk-{flag}", action="append", default=[], metavar=flag.upper(), help=text
        )
    about = "list the lines and branches of shaders that no simulated call reached"
    group.addoption("--vk-coverage", action="store_true", help=about)


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("vk_coverage"):
        from _vknorm_pytest.coverage import CoverageReport

        config.pluginmanager.register(CoverageReport())


def pytest_unconfigure(config: pytest.Config) -> None:
    for device in config.stash.get(_OPEN, {}).values():
        device.close()


def _choices(config: pytest.Config) -> list[_Choice]:
    """None if no flag was given."""
    devices, profiles = config.getoption("vk_device"), config.getoption("vk_profile")
    if not (devices or profiles):
        return []
    from vknorm._api.internal import PROFILES

    devices = [one for text in devices for one in (_every_device() if text == "all" else [text])]
    profiles = [
        one for text in profiles for one in (["none", *PROFILES] if text == "all" else [text])
    ]
    pairs = itertools.product(devices or [None], profiles or [None])
    return list(dict.fromkeys(itertools.starmap(_Choice, pairs)))


def _every_device() -> list[str]:
    """Selectors: the first word of each name, where that is enough."""
    import vknorm

    try:
        names = [info.name.lower() for info in vknorm.devices()]
    except vknorm.NoDeviceError:
        return ["all"]  # so that each test fails with the reason
    words = [re.split(r"[^a-z]", name)[0] for name in names]
    return [w if w and sum(w in n for n in names) == 1 else str(i) for i, w in enumerate(words)]


def _opened(config: pytest.Config, choice: _Choice) -> vknorm.Device | str:
    """The device, or why there is none."""
    import vknorm

    devices = config.stash.setdefault(_OPEN, {})
    try:
        if choice not in devices or _was_closed(devices[choice]):
            with pytest.MonkeyPatch.context() as patch:
                if choice.profile == "none":
                    patch.delenv("VKNORM_PROFILE", raising=False)
                profile = None if choice.profile == "none" else choice.profile
                devices[choice] = vknorm.Device(choice.device, profile=profile)
    except (vknorm.Error, ValueError) as error:
        return str(error)
    return devices[choice]


def _was_closed(device: vknorm.Device) -> bool:
    from vknorm._api.internal import engine_of

    return engine_of(device).session.closed


def _header(config: pytest.Config, choice: _Choice) -> str:
    device = _opened(config, choice)
    found = device if isinstance(device, str) else f"{device.info.name} ({device.info.driver})"
    label = f"vk_device [{choice}]" if any(choice) else "vk_device"
    return f"{label}: {found}"


def pytest_report_header(config: pytest.Config) -> list[str]:
    return [_header(config, choice) for choice in _choices(config)]


def pytest_report_collectionfinish(
    config: pytest.Config, items: Sequence[pytest.Item]
) -> list[str]:
    """Without a flag, only the collected tests tell whether a device is wanted."""
    used = any("vk_device" in getattr(item, "fixturenames", ()) for item in items)
    return [_header(config, _Choice())] if used and not _choices(config) else []


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "vk_device" in metafunc.fixturenames and (choices := _choices(metafunc.config)):
        metafunc.parametrize("vk_device", choices, indirect=True, ids=[*map(str, choices)])


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, Any, None]:
    """Skip a test whose shader the device could run, but the profile of `--vk-profile` cannot.

    The call itself still raises, so that a test may expect the refusal.
    """
    report = (yield).get_result()
    error = call.excinfo and call.excinfo.value
    if report.failed and getattr(error, "is_only_the_profile", False):
        choice = item.callspec.params.get("vk_device") if hasattr(item, "callspec") else None
        if isinstance(choice, _Choice) and choice.profile not in (None, "none"):
            report.outcome = "skipped"
            report.longrepr = str(item.path), (item.location[1] or 0) + 1, f"Skipped: {error}"


@pytest.fixture
def vk_device(request: pytest.FixtureRequest) -> Iterator[vknorm.Device]:
    """Each vknorm.Device of --vk-device and --vk-profile, as the default, with `guarded` on."""
    from vknorm._api.internal import default
    from vknorm.testing import guarded
    from vknorm.testing._context import pytest_flags, setting

    choice = getattr(request, "param", _Choice())
    device = _opened(request.config, choice)
    if isinstance(device, str):
        pytest.fail(device, pytrace=False)
    flags = [f"--vk-{name}={value}" for name, value in choice._asdict().items() if value]
    with setting(default, device), setting(pytest_flags, flags), guarded():
        yield device


@pytest.fixture(params=[4, 8, 16, 32, 64, 128], ids="subgroup{}".format)
def vk_simulator(request: pytest.FixtureRequest) -> Iterator[Run]:
    """The run of `simulated`, which is on, at each subgroup size. It needs no driver."""
    from vknorm.testing import simulated

    with simulated(subgroup_size=request.param) as run:
        yield run
    # pytest shows these beside a failure.
    for line in run.printed:
        print(line)
