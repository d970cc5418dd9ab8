"""Builds the network that training starts from. This is the only code that downloads weights."""

import string

import timm
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

from ufaformer.errors import UfaformerError
from ufaformer.model.network import Network
from ufaformer_trainer.presets import Preset


def pretrained(preset: Preset) -> tuple[Network, Tokenizer]:
    network = Network(preset.network)
    _pass_features_through(network)
    if preset.image_encoder is None or preset.text_encoder is None:
        return network, _letter_tokenizer()
    config = preset.network
    try:
        vit = timm.create_model(
            f"hf-hub:{preset.image_encoder}", pretrained=True, img_size=config.image_size, num_classes=0
        )
        bert = load_file(hf_hub_download(preset.text_encoder, "model.safetensors"))
        tokenizer = Tokenizer.from_file(hf_hub_download(preset.text_encoder, "tokenizer.json"))
    except OSError as error:
        names = f"{preset.image_encoder} and {preset.text_encoder}"
        raise UfaformerError(f"cannot download {names} from the Hugging Face hub ({type(error).__name__})") from None
    network.vit.load_state_dict(vit.state_dict())
    # BERT's own checkpoint has a prefix, and TensorFlow's names for the weights of a norm.
    bert = {
        name.removeprefix("bert.").replace(".gamma", ".weight").replace(".beta", ".bias"): bert[name] for name in bert
    }
    network.text.bert.load_state_dict({name: bert[name] for name in network.text.bert.state_dict()})  # its first layers
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return network, tokenizer


@torch.no_grad()
def _pass_features_through(network: Network) -> None:
    """Start where a short run would otherwise spend most of its steps getting to.

    The pyramid begins near plain resampling, the image queries copy what they attend to, and the text queries take
    the difference between caption and picture.
    """
    pyramid, identity = network.mutual.pyramid, torch.eye(network.config.width)
    for weight in pyramid.enlarge.parameters():
        weight.mul_(0.3).add_(identity.repeat(len(weight) // len(identity), 1))
    pyramid.shrink.weight.mul_(0.3).add_(identity.repeat(1, 4) / 4)
    network.mutual.place.weight.mul_(3)  # or the features would drown out where each one lies
    for attention, sign in (("image_own", 1), ("text_other", -1)):
        network.get_parameter(f"decoder.layers.0.{attention}.value.weight").copy_(identity)
        network.get_parameter(f"decoder.layers.0.{attention}.out.weight").copy_(sign * identity)


def _letter_tokenizer() -> Tokenizer:
    letters = string.ascii_lowercase + string.digits
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *letters, *string.punctuation, *(f"##{letter}" for letter in letters)]
    tokenizer = Tokenizer(models.WordPiece({piece: number for number, piece in enumerate(pieces)}, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.add_special_tokens(pieces[:4])
    return tokenizer
