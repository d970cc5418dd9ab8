"""Builds the network that training starts from. This is the only code that downloads weights."""

import string
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import timm
import torch
from safetensors.torch import load_file
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers
from transformers import BertConfig
from transformers.utils.hub import cached_file

from ufaformer.bundle import Preprocessing
from ufaformer.errors import UfaformerError
from ufaformer.model.config import TextConfig
from ufaformer.model.network import Network
from ufaformer_trainer.presets import Preset

T = TypeVar("T")

_AS_IN_BERT: dict[str, object] = {
    "model_type": "bert",
    "hidden_act": "gelu",
    "layer_norm_eps": 1e-12,
    "position_embedding_type": "absolute",
    "type_vocab_size": 2,
}


def pretrained(preset: Preset) -> tuple[Network, Tokenizer]:
    network = Network(preset.network)
    _pass_features_through(network)
    if preset.image_encoder:
        _load_vit(network, preset.image_encoder)
    return network, _load_bert(network, preset.text_encoder) if preset.text_encoder else _letter_tokenizer()


def with_text_encoder(preset: Preset, name: str) -> Preset:
    """The preset around all the layers of another BERT, from the hub or a folder."""
    bert = _read(name, "config.json", BertConfig.from_json_file)
    needed = _AS_IN_BERT | {"intermediate_size": 4 * bert.hidden_size}
    if odd := [key for key, value in needed.items() if getattr(bert, key, value) != value]:
        raise UfaformerError(f"{name} does not have BERT's architecture: its {odd[0]} is not {needed[odd[0]]}")
    if bert.max_position_embeddings < (window := Preprocessing().max_tokens):
        raise UfaformerError(f"{name} reads fewer than {window} tokens at once")
    text = TextConfig(
        vocabulary=bert.vocab_size,
        width=bert.hidden_size,
        depth=bert.num_hidden_layers,
        heads=bert.num_attention_heads,
        positions=bert.max_position_embeddings,
    )
    return replace(preset, network=preset.network.model_copy(update={"text": text}), text_encoder=name)


def _load_vit(network: Network, name: str) -> None:
    try:
        vit = timm.create_model(f"hf-hub:{name}", pretrained=True, img_size=network.config.image_size, num_classes=0)
    except OSError as error:
        raise UfaformerError(f"cannot download {name} from the Hugging Face hub ({type(error).__name__})") from None
    network.vit.load_state_dict(vit.state_dict())


def _load_bert(network: Network, name: str) -> Tokenizer:
    tokenizer = _read(name, "tokenizer.json", Tokenizer.from_file)
    if None in map(tokenizer.token_to_id, ("[CLS]", "[SEP]")):
        raise UfaformerError(f"the tokenizer of {name} is not BERT's: it lacks [CLS] or [SEP]")
    if tokenizer.get_vocab_size() > network.config.text.vocabulary:
        raise UfaformerError(f"the tokenizer of {name} has more tokens than its weights")
    tokenizer.no_padding()
    tokenizer.no_truncation()
    # BERT's own checkpoint has a prefix, and TensorFlow's names for the weights of a norm.
    weights = {
        key.removeprefix("bert.").replace(".gamma", ".weight").replace(".beta", ".bias"): weight
        for key, weight in _read(name, "model.safetensors", load_file).items()
    }
    try:  # a preset may take only the first layers
        network.text.bert.load_state_dict({key: weights[key] for key in network.text.bert.state_dict()})
    except (KeyError, RuntimeError):
        raise UfaformerError(f"the weights of {name} are not those of the BERT in its config.json") from None
    return tokenizer


def _read(name: str, file: str, reader: Callable[[str], T]) -> T:
    try:
        path = cached_file(name, file)
    except OSError:
        path = None
    if path is None:
        raise UfaformerError(f"cannot get {file} of {name}, from a folder of that name or the Hugging Face hub")
    try:
        return reader(path)
    except Exception:  # tokenizers raises no narrower class
        raise UfaformerError(f"{file} of {name} is damaged") from None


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
