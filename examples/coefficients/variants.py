"""Run one shader with buffers or images, and with 32-bit or 16-bit storage and arithmetic."""

import itertools
from pathlib import Path

import numpy as np

import vknorm

SOURCE = Path(__file__).with_name("coefficients.comp")
MACROS = ("IMAGES", "HALF_STORAGE", "HALF_ARITHMETIC")
CHANNELS, EPS = 100, 1e-5


def main() -> None:
    random = np.random.default_rng(0)
    mean, weight, bias = random.uniform(-1, 1, (3, CHANNELS))
    var = random.uniform(0.5, 2, CHANNELS)
    exact = np.stack(vknorm.reference.coefficients(mean, var, weight, bias, EPS), axis=1)
    # An array of (W, 2) serves as a buffer of pairs, and as an image of one row.
    statistics, affine = np.stack([mean, var], axis=1), np.stack([weight, bias], axis=1)

    print(vknorm.default_device().info.name)
    for choices in itertools.product((False, True), repeat=len(MACROS)):
        defines = dict(zip(MACROS, choices, strict=True))
        label = " ".join(name for name in MACROS if defines[name]) or "plain"
        dtype = np.float16 if defines["HALF_STORAGE"] else np.float32
        kernel = vknorm.Kernel(SOURCE, defines=defines)
        result = np.empty((CHANNELS, 2), dtype)
        push = {"channels": CHANNELS, "eps": EPS}
        try:
            kernel(statistics, affine.astype(dtype), result, push=push, threads=CHANNELS)
        except vknorm.UnsupportedError as error:
            print(f"{label:<36} {error}")
        else:
            print(f"{label:<36} largest error {np.abs(result - exact).max():.1e}")


if __name__ == "__main__":
    main()
