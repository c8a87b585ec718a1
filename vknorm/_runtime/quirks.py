"""What is known of each driver. No other code asks which driver it is on.

Each row was read in that driver's source or measured, as docs/architecture.md says.
"""

import platform
from typing import NamedTuple

# VkDriverId
AMD, AMDVLK, RADV, NVIDIA, INTEL_WINDOWS, INTEL_MESA, ARM, SWIFTSHADER = 1, 2, 3, 4, 5, 6, 9, 10
LAVAPIPE, MOLTENVK, TURNIP, V3DV, PANVK, NVK, HONEYKRISP = 13, 14, 18, 19, 20, 24, 26


class Quirk(NamedTuple):
    name: str
    drivers: tuple[int, ...]
    reason: str
    since: int = 0  # driverVersion; MoltenVK's is 10000 * major + 100 * minor + patch
    before: int = 1 << 32
    devices: range = range(1 << 32)  # deviceID
    processor: str | None = None  # the host's


QUIRKS = (
    Quirk(
        "freeze_constants", (SWIFTSHADER,),
        "it optimizes before it applies the constants, and would keep every branch",
    ),
    Quirk(
        "freeze_constants", (MOLTENVK,),
        "a constant that sizes an array keeps its default before 1.3.0, and a workgroup size that "
        "does so before 1.4.0",
        before=10400,
    ),
    Quirk(
        "preserve_nan", (MOLTENVK,),
        "Metal's fast math may drop NaN, unless the shader asks or the instance switched it off",
    ),
    Quirk(
        "slow_precise", (MOLTENVK,),
        "each `precise` operation becomes a call that is not optimized; with fast math switched "
        "off, which works reliably from 1.2.11, none is needed",
        since=10211,
    ),
    Quirk(
        "slow_wide_multiply", (MOLTENVK,),
        "umulExtended becomes a call that is not optimized",
        since=10300,
    ),
    Quirk(
        "rounds_halves", (NVIDIA, NVK, INTEL_MESA, PANVK, HONEYKRISP),
        "packHalf2x16 rounds to nearest; any other driver must show that in its first use",
    ),
    Quirk(
        "spoils_halves", (AMD, AMDVLK, RADV, TURNIP, LAVAPIPE, SWIFTSHADER),
        "packHalf2x16 truncates, as Vulkan allows, or on SwiftShader mangles what overflows",
    ),
    Quirk(
        "cannot_unpack_halves", (LAVAPIPE,),
        "measured under qemu with Mesa 22.3.6: LLVM 15 aborts the process on unpackHalf2x16",
        processor="aarch64",
    ),
    Quirk(
        "workgroups_progress", (NVIDIA, NVK, AMD, AMDVLK, RADV),
        "a running workgroup goes on while another waits for it, as these vendors' own prefix sums "
        "assume; on Apple and Mali GPUs it need not, and the waits could outlast a watchdog",
    ),
    Quirk(
        "exchange_is_fast", (NVIDIA,),
        "measured on an H100: no workgroup's wait for an earlier one runs out",
        devices=range(0x2300, 0x2380),
    ),
    Quirk(
        "fatal_exit_after_fork", (NVIDIA,),
        "measured with driver 580: its exit handler crashes a forked child, and the parent hangs",
    ),
    Quirk(
        "few_registers", (INTEL_MESA, INTEL_WINDOWS),
        "an invocation has 128 at the most; the plans of other discrete GPUs spill on an Arc A770",
    ),
    Quirk(
        "pins_for_writing", (INTEL_MESA,),
        "i915 imports pages that cannot be written, then loses the device at submission",
    ),
    Quirk(
        "pads_buffers", (V3DV,),
        "it adds up to 320 bytes to a buffer, and refuses what then exceeds its largest allocation",
    ),
    Quirk(
        "short_dispatches", (PANVK, ARM),
        "Panfrost ends a dispatch after 500 ms, and the smallest Malis move only a few GB/s",
    ),
)  # fmt: skip


def quirks_of(driver: int, version: int, device: int) -> frozenset[str]:
    here = (quirk for quirk in QUIRKS if quirk.processor in (None, platform.machine()))
    own = (quirk for quirk in here if driver in quirk.drivers and device in quirk.devices)
    return frozenset(quirk.name for quirk in own if quirk.since <= version < quirk.before)
