"""Run the GroupNorm of a trained speech model through vknorm, on real activations.

espeak-ng speaks a sentence, and facebook/wav2vec2-base-960h transcribes it twice: as it is, and
with vknorm's output in place of its one GroupNorm's. That output must match PyTorch in float64
within vknorm's bound, and the transcripts must be equal.

    python examples/wav2vec2.py

This needs espeak-ng, PyTorch and transformers, and downloads the model. The steps also run one at
a time, so that the machine under test needs only vknorm, NumPy and PyTorch:

    python examples/wav2vec2.py record layer.npz
    python examples/wav2vec2.py layer layer.npz output.npy          # on the machine under test
    python examples/wav2vec2.py transcribe layer.npz output.npy
"""

from __future__ import annotations

import argparse
import functools
import shutil
import subprocess
import sys
import tempfile
import wave
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

MODEL = "facebook/wav2vec2-base-960h"
SAMPLE_RATE = 16_000
SENTENCE = "the children are playing in the garden"

Floats = NDArray[np.float32]


def speak(text: str) -> Floats:
    """Return espeak-ng's reading of `text`, at the model's sample rate."""
    if shutil.which("espeak-ng") is None:
        sys.exit("espeak-ng is missing. On Debian: apt-get install espeak-ng")
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "speech.wav"))
        subprocess.run(["espeak-ng", "-v", "en-us", "-s", "150", "-w", path, text], check=True)
        with wave.open(path) as file:
            rate = file.getframerate()
            samples = np.frombuffer(file.readframes(file.getnframes()), "<i2") / 2**15
    # Cutting the spectrum short resamples without aliasing.
    length = len(samples) * SAMPLE_RATE // rate
    resampled = np.fft.irfft(np.fft.rfft(samples), length) * length / len(samples)
    return np.asarray(resampled, np.float32)


@functools.cache
def load_model() -> tuple[Any, Any, Any]:
    """Return the processor, the model, and the GroupNorm that follows its first convolution."""
    from transformers import AutoModelForCTC, AutoProcessor

    model = AutoModelForCTC.from_pretrained(MODEL).eval()
    (norm,) = (module for module in model.modules() if isinstance(module, torch.nn.GroupNorm))
    return AutoProcessor.from_pretrained(MODEL), model, norm


def run_model(speech: Floats) -> tuple[str, Any]:
    """Return the transcript and the logits."""
    processor, model, _ = load_model()
    with torch.inference_mode():
        logits = model(**processor(speech, sampling_rate=SAMPLE_RATE, return_tensors="pt")).logits
    return processor.batch_decode(logits.argmax(-1))[0], logits


def record(file: Path) -> None:
    """Save the speech, the activations that enter the GroupNorm, and its trained parameters."""
    speech = speak(SENTENCE)
    *_, norm = load_model()
    entering: list[Floats] = []
    with norm.register_forward_pre_hook(lambda _, inputs: entering.append(inputs[0].numpy())):
        run_model(speech)
    (x,) = entering
    weight, bias = norm.weight.detach().numpy(), norm.bias.detach().numpy()
    with file.open("wb") as stream:
        np.savez(
            stream,
            speech=speech,
            x=x,
            groups=norm.num_groups,
            weight=weight,
            bias=bias,
            eps=norm.eps,
        )
    print(f"speech      {SENTENCE!r}, {len(speech) / SAMPLE_RATE:.1f} s")
    print(f"layer       {x.dtype} {x.shape}, {norm.num_groups} groups")


def layer(file: Path, out: Path) -> None:
    """Run the recorded layer with vknorm, save its output, and check it against PyTorch's."""
    import vknorm

    with np.load(file) as saved:
        x, weight, bias = saved["x"], saved["weight"], saved["bias"]
        groups, eps = int(saved["groups"]), float(saved["eps"])

    print(f"device      {vknorm.default_device().info.name}")
    y = vknorm.group_norm(x, groups, weight, bias, eps)
    with out.open("wb") as stream:
        np.save(stream, y)

    # The bound is spelled out, so that this check rests on PyTorch and not on vknorm.reference.
    x64, weight64, bias64 = (torch.from_numpy(a).double() for a in (x, weight, bias))
    by_group = len(x), groups, -1
    exact = torch.nn.functional.group_norm(x64, groups, weight64, bias64, eps).reshape(by_group)
    var, mean = torch.var_mean(x64.reshape(by_group), -1, correction=0, keepdim=True)
    bound = 1e-5 * (1 + exact.abs()) + 2.4e-7 * mean.abs() / (var + eps).sqrt()
    error = (torch.from_numpy(y).reshape(by_group) - exact).abs()
    print(
        f"error       {error.max():.1e} at most against PyTorch in float64, "
        f"and at most {(error / bound).max():.1%} of the bound"
    )
    if not (error <= bound).all():
        sys.exit("The error exceeds the bound.")


def transcribe(file: Path, out: Path) -> None:
    """Run the rest of the model on vknorm's output, and compare the transcripts."""
    with np.load(file) as saved:
        speech = saved["speech"]
    *_, norm = load_model()
    expected, expected_logits = run_model(speech)
    with norm.register_forward_hook(lambda *_: torch.from_numpy(np.load(out))):
        got, logits = run_model(speech)
    print(f"PyTorch     {expected}")
    print(f"vknorm      {got}")
    print(f"logits      differ by {(logits - expected_logits).abs().max():.1e} at most")
    if got != expected:
        sys.exit("The transcripts differ.")


def main() -> None:
    """Run the step that the command line names, or all three."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    steps = parser.add_subparsers(dest="step")
    for function in (record, layer, transcribe):
        step = steps.add_parser(function.__name__, help=function.__doc__)
        step.add_argument("file", type=Path, metavar="FILE", help="the recording (.npz)")
        if function is not record:
            step.add_argument("out", type=Path, metavar="OUT", help="vknorm's output (.npy)")
    arguments = parser.parse_args()

    if arguments.step == "record":
        record(arguments.file)
    elif arguments.step == "layer":
        layer(arguments.file, arguments.out)
    elif arguments.step == "transcribe":
        transcribe(arguments.file, arguments.out)
    else:
        with tempfile.TemporaryDirectory() as folder:
            file, out = Path(folder, "layer.npz"), Path(folder, "output.npy")
            record(file)
            layer(file, out)
            transcribe(file, out)


if __name__ == "__main__":
    main()
