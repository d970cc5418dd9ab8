"""The pretrained encoders (paper, 3.1), built from sizes alone so that loading a bundle downloads nothing."""

import torch
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn
from transformers import BertConfig, BertModel

from ufaformer.model.config import NetworkConfig, TextConfig
from ufaformer.model.layers import as_padding


def build_vit(config: NetworkConfig) -> VisionTransformer:
    return VisionTransformer(
        img_size=config.image_size,
        patch_size=config.patch_size,
        embed_dim=config.width,
        depth=config.image_depth,
        num_heads=config.heads,
        num_classes=0,
    )


def build_bert(config: TextConfig) -> BertModel:
    settings = BertConfig.from_dict(
        {
            "vocab_size": config.vocabulary,
            "hidden_size": config.width,
            "num_hidden_layers": config.depth,
            "num_attention_heads": config.heads,
            "intermediate_size": 4 * config.width,
            "max_position_embeddings": config.positions,
            # Like the rest of the network: a step then depends on its data alone, however it is split among processes.
            "hidden_dropout_prob": 0.0,
            "attention_probs_dropout_prob": 0.0,
            "attn_implementation": "sdpa",
        }
    )
    return BertModel(settings, add_pooling_layer=False)


class TextEncoder(nn.Module):
    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.bert = build_bert(config.text)
        self.project = (
            nn.Identity() if config.text.width == config.width else nn.Linear(config.text.width, config.width)
        )

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        """Token ids and their mask [B, L] to [B, L, D]."""
        # BertModel.forward inspects the mask on the host, which would stall a GPU and break graph capture.
        positions = torch.arange(ids.shape[1], device=ids.device)[None]
        x = self.bert.embeddings(ids, token_type_ids=torch.zeros_like(ids), position_ids=positions)
        padding = as_padding(mask, x)[:, None, None, :]
        for layer in self.bert.encoder.layer:
            x = layer(x, padding)
        features: Tensor = self.project(x)
        return features
