"""UFAFormer in three stages, so that one image can meet many captions: encode the image, encode the text, decode."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from ufaformer.model.config import NetworkConfig
from ufaformer.model.decoder import UnifiedDecoder
from ufaformer.model.encoders import TextEncoder, build_vit
from ufaformer.model.frequency import FrequencyEncoder
from ufaformer.model.layers import as_padding, ffn
from ufaformer.model.mutual import MutualModule, Selection


class ImageFeatures(NamedTuple):
    features: Tensor  # [B, 1+V, D]: the ViT's class token, then the visual forgery features
    selection: Selection


class Outputs(NamedTuple):
    """Logits, except for the boxes, which are fractions of the image. All float32."""

    manipulated: Tensor  # [B]
    kinds: Tensor  # [B, 4], in the order of KINDS
    boxes_cxcywh: Tensor  # [B, K, 4]
    faces: Tensor  # [B, K], whether each box holds a manipulated face
    tokens: Tensor  # [B, L]


class Network(nn.Module):
    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.config = config
        width = config.width
        self.vit = build_vit(config)
        self.frequency = FrequencyEncoder(config)
        self.mutual = MutualModule(config)
        self.text = TextEncoder(config)
        self.decoder = UnifiedDecoder(config)
        self.binary_head = ffn(width, width, 1)
        self.face_kind_head = ffn(width, width, 2)
        self.text_kind_head = ffn(width, width, 2)
        self.box_head = ffn(width, width, 5)
        self.token_head = ffn(width, width, 1)

    def encode_image(self, pixels: Tensor) -> ImageFeatures:
        """From uint8 [B, 3, S, S]."""
        channels = zip(pixels.float().unbind(1), self.config.pixel_mean, self.config.pixel_std, strict=True)
        image = torch.stack([(channel / 255 - mean) / std for channel, mean, std in channels], dim=1)
        tokens = self.vit.forward_features(image.to(self.decoder.pair.dtype))
        aligned, selected, selection = self.mutual(tokens[:, 1:], self.frequency(image))
        return ImageFeatures(torch.cat([tokens[:, :1], aligned, selected], dim=1), selection)

    def decode(self, image: Tensor, text: Tensor, mask: Tensor) -> Outputs:
        faces, words, pair = self.decoder(image[:, :1], image[:, 1:], text, as_padding(mask, text))
        grounded = self.box_head(faces[:, 1:]).float()
        return Outputs(
            manipulated=self.binary_head(pair).float()[:, 0],
            kinds=torch.cat([self.face_kind_head(faces[:, 0]), self.text_kind_head(words[:, 0])], dim=1).float(),
            boxes_cxcywh=grounded[..., :4].sigmoid(),
            faces=grounded[..., 4],
            tokens=self.token_head(words).float()[..., 0],
        )

    def forward(self, pixels: Tensor, ids: Tensor, mask: Tensor) -> Outputs:
        return self.decode(self.encode_image(pixels).features, self.text(ids, mask), mask)
