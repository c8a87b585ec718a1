"""Real models give the same answers once converted. Slow imports are left to each test."""

import importlib.util
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from resnet import resnet18

from vknorm.torch import convert, report, revert

EXAMPLE = Path(__file__).parents[2] / "examples" / "wav2vec2.py"
TRANSCRIPT = "THE CHILDREN ARE PLAYING IN THE GARDEN"
# What timm's own ResNet gives for the photograph: bow tie, suit, military uniform, cornet, oboe.
TOP_FIVE = [457, 834, 652, 513, 683]


def assert_all_ran(model, count, device_calls):
    found = report(model)
    assert (len(found.swapped), found.skipped, len(device_calls)) == (count, {}, count)


@pytest.fixture(scope="module")
def example():
    spec = importlib.util.spec_from_file_location("wav2vec2_example", EXAMPLE)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.mark.models
def test_wav2vec2_gives_the_same_transcript(example, device_calls):
    speech, (_, model, _) = example.speak(example.SENTENCE), example.load_model()
    expected, expected_logits = example.run_model(speech)
    convert(model)
    try:
        transcript, logits = example.run_model(speech)
        assert_all_ran(model, 27, device_calls)
    finally:
        revert(model)
    assert transcript == expected == TRANSCRIPT
    torch.testing.assert_close(logits, expected_logits, rtol=0, atol=1e-2)


@pytest.mark.models
def test_the_wav2vec2_example(example, device, device_calls, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [str(EXAMPLE)])
    example.main()
    printed = dict(line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines())
    assert printed["vknorm"] == printed["PyTorch"] == TRANSCRIPT
    assert printed["device"] == device.info.name and len(device_calls) == 1


@pytest.mark.models
def test_the_examples_steps_notice_a_wrong_result(example, tmp_path, monkeypatch):
    def step(*arguments):
        monkeypatch.setattr(sys, "argv", [str(EXAMPLE), *arguments])
        example.main()

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("vknorm.group_norm", lambda x, *_: np.zeros_like(x))
    step("record", "layer.npz")
    with pytest.raises(SystemExit, match=r"^The error exceeds the bound\.$"):
        step("layer", "layer.npz", "output.npy")
    with pytest.raises(SystemExit, match=r"^The transcripts differ\.$"):
        step("transcribe", "layer.npz", "output.npy")


def photograph():
    """Matplotlib's portrait of Grace Hopper, prepared as the model's card says."""
    from matplotlib.cbook import get_sample_data
    from PIL import Image, ImageOps

    with Image.open(get_sample_data("grace_hopper.jpg", asfileobj=False)) as image:
        pixels = np.asarray(ImageOps.fit(image, (224, 224), bleed=0.025)) / 255
    pixels = (pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return torch.from_numpy(pixels).float().permute(2, 0, 1)[None]


@pytest.mark.models
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
@torch.no_grad()
def test_resnet18_gives_the_same_top_five(layout, device_calls):
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    model = resnet18().eval().to(memory_format=layout)
    x = photograph().clone(memory_format=layout)
    model.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    (expected,), (logits,) = model(x), convert(model)(x)
    assert_all_ran(model, 20, device_calls)
    assert logits.topk(5).indices.tolist() == expected.topk(5).indices.tolist() == TOP_FIVE
    torch.testing.assert_close(logits, expected, rtol=0, atol=1e-4)


@torch.no_grad()
def test_a_vae_decoder_gives_the_same_image(device_calls):
    from diffusers.models.autoencoders.vae import Decoder

    torch.manual_seed(0)
    blocks = ("UpDecoderBlock2D",) * 2
    model = Decoder(4, 3, blocks, (32, 64), layers_per_block=1, norm_num_groups=8).eval()
    for module in model.modules():
        if isinstance(module, torch.nn.GroupNorm):
            module.weight.normal_(1, 0.2)
            module.bias.normal_(0, 0.2)
    latents = torch.randn(1, 4, 16, 16)
    expected, image = model(latents), convert(model)(latents)
    assert_all_ran(model, 14, device_calls)
    assert image.shape == (1, 3, 32, 32) and image.std() > 0.1
    torch.testing.assert_close(image, expected, rtol=0, atol=2e-5)
