import numpy as np
import pytest
import pywt
import torch

from benchmarks.literal import Literal
from ufaformer.model.network import Network
from ufaformer.model.wavelet import haar
from ufaformer.runner import pad
from ufaformer_trainer.presets import PRESETS

MINIATURE = PRESETS["miniature"].network
DEEPER = MINIATURE.model_copy(
    update={
        "image_size": 64,
        "heads": 4,
        "frequency_depth": 3,
        "decoder_depth": 2,
        "pixel_mean": (0.4, 0.5, 0.6),
        "text": MINIATURE.text.model_copy(update={"width": 32}),
    }
)


def network_and_inputs(config):
    torch.manual_seed(0)
    network = Network(config).eval()
    with torch.no_grad():
        for parameter in network.parameters():  # so that no bias or norm is at a neutral value
            parameter.add_(torch.randn_like(parameter) * 0.1)
    pixels = torch.randint(0, 256, (3, 3, config.image_size, config.image_size), dtype=torch.uint8)
    return network, pixels, *pad([torch.randint(4, 100, (length,)).tolist() for length in (9, 2, 30)])


def test_the_wavelet_transform_equals_pywavelets():
    image = torch.rand(2, 3, 12, 20, dtype=torch.float64)
    approximation, details = pywt.dwt2(image.numpy(), "haar")
    np.testing.assert_allclose(haar(image).numpy(), np.stack([approximation, *details], axis=1), atol=1e-12)


@pytest.mark.parametrize("config", [MINIATURE, DEEPER])
@torch.no_grad()
def test_the_network_equals_the_literal_one(config):
    network, *inputs = network_and_inputs(config)
    torch.testing.assert_close(
        tuple(network(*inputs)), Literal(config, network.state_dict())(*inputs), atol=2e-5, rtol=0
    )


@torch.no_grad()
def test_neither_padding_nor_neighbours_change_an_output():
    network, pixels, ids, mask = network_and_inputs(DEEPER)
    together = network(pixels, ids.masked_fill(~mask, 77), mask)
    for row, length in enumerate(mask.sum(1)):
        alone = network(pixels[row : row + 1], ids[row : row + 1, :length], mask[row : row + 1, :length])
        beside = [output[row : row + 1] for output in together._replace(tokens=together.tokens[:, :length])]
        torch.testing.assert_close(list(alone), beside, atol=2e-5, rtol=0)


def test_the_base_preset_has_the_papers_shape():
    with torch.device("meta"):
        network = Network(PRESETS["base"].network)
    assert (len(network.vit.blocks), network.vit.embed_dim, len(network.text.bert.encoder.layer)) == (12, 768, 6)
    assert (len(network.frequency.layers), len(network.decoder.grounding)) == (3, 5)
    assert network.mutual.pyramid.sizes == [64**2, 32**2, 16**2, 8**2]
    assert network.mutual.kept == [819, 614, 205, 64]
