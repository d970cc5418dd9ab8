"""UFAFormer as the paper words it, from stock layers: the tests' oracle and the benchmark's baseline.

It shares no code with `ufaformer.model`. It reads the same config and loads the same weights.
"""

import pywt
import torch
from timm.models.vision_transformer import VisionTransformer
from torch import nn
from transformers import BertConfig, BertModel


def ffn(width, hidden, out):
    return nn.Sequential(nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, out))


class Attention(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.attention = nn.MultiheadAttention(width, heads, batch_first=True)

    def forward(self, x, memory=None, padded=None):
        queries = self.norm(x)
        memory = queries if memory is None else memory
        return x + self.attention(queries, memory, memory, key_padding_mask=padded, need_weights=False)[0]


class FeedForward(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.layers = ffn(width, 4 * width, width)

    def forward(self, x):
        return x + self.layers(self.norm(x))


def block(config, *attentions, feed_forwards):
    parts = {name: Attention(config.width, config.heads) for name in attentions}
    return nn.ModuleDict(parts | {name: FeedForward(config.width) for name in feed_forwards})


class Frequency(nn.Module):
    """Section 3.2."""

    def __init__(self, config):
        super().__init__()
        haar = pywt.Wavelet("haar")
        low, high = torch.tensor(haar.dec_lo[::-1]), torch.tensor(haar.dec_hi[::-1])
        pairs = ((low, low), (high, low), (low, high), (high, high))
        self.filters = nn.Buffer(torch.stack([torch.outer(*pair) for pair in pairs])[:, None], persistent=False)
        self.gains = nn.Buffer(torch.empty(4))
        self.patches = nn.Conv2d(3, config.width, config.patch_size, config.patch_size)
        self.bands = nn.Parameter(torch.empty(4, 1, config.width))
        self.positions = nn.Parameter(torch.empty(1 + (config.grid // 2) ** 2, config.width))
        self.layers = nn.ModuleList(
            block(config, "intra", "inter", feed_forwards=["feed_forward"]) for _ in range(config.frequency_depth)
        )
        self.norm = nn.LayerNorm(config.width)

    def forward(self, image):
        batch, _, side, _ = image.shape
        bands = nn.functional.conv2d(image.reshape(-1, 1, side, side), self.filters, stride=2)
        bands = (bands * self.gains[:, None, None]).reshape(batch, 3, 4, side // 2, side // 2).transpose(1, 2)
        x = self.patches(bands.flatten(0, 1)).flatten(2).transpose(1, 2)
        x = torch.cat([self.bands.repeat(batch, 1, 1), x], dim=1) + self.positions
        _, length, width = x.shape
        for layer in self.layers:
            x = layer["intra"](x).reshape(batch, 4, length, width).transpose(1, 2).reshape(-1, 4, width)
            x = layer["inter"](x).reshape(batch, length, 4, width).transpose(1, 2).reshape(-1, length, width)
            x = layer["feed_forward"](x)
        return self.norm(x)[:, 0].reshape(batch, 4, width)


class Mutual(nn.Module):
    """Section 3.3, less the pyramid's box head, whose output nobody serving the model would compute."""

    def __init__(self, config):
        super().__init__()
        width, self.grid, self.keep = config.width, config.grid, config.keep
        self.pyramid = nn.ModuleList(
            [
                nn.ConvTranspose2d(width, width, 4, stride=4, bias=False),
                nn.ConvTranspose2d(width, width, 2, stride=2, bias=False),
                nn.Conv2d(width, width, 1, bias=False),
                nn.Conv2d(width, width, 2, stride=2, bias=False),
            ]
        )
        self.sides = [4 * self.grid, 2 * self.grid, self.grid, self.grid // 2]
        self.waves = nn.Buffer(torch.cat([self.waves_of(side) for side in self.sides]), persistent=False)
        self.score = ffn(width, width // 4, 1)
        self.place = nn.Linear(36, width)
        self.norm = nn.LayerNorm(width)
        self.align = Attention(width, config.heads)

    @staticmethod
    def waves_of(side):
        places = torch.tensor([(x + 0.5, y + 0.5, 1) for y in range(side) for x in range(side)]) / side
        angles = places[:, :, None] * torch.pi * torch.tensor([0.5, 1, 2, 4, 8, 16])
        return torch.cat([angles.sin(), angles.cos()], dim=2).flatten(1)

    def forward(self, patches, frequency):
        grid = patches.transpose(1, 2).reshape(patches.shape[0], -1, self.grid, self.grid)
        selected = []
        all_waves = self.waves.split([side**2 for side in self.sides])
        for convolution, side, waves, share in zip(self.pyramid, self.sides, all_waves, self.keep, strict=True):
            level = convolution(grid).flatten(2).transpose(1, 2)
            best = self.score(level)[..., 0].topk(round(share * side**2)).indices
            selected.append(level.gather(1, best[..., None].expand(-1, -1, level.shape[2])) + self.place(waves[best]))
        selected = self.norm(torch.cat(selected, dim=1))
        return torch.cat([self.align(frequency, selected), selected], dim=1)


class Decoder(nn.Module):
    """Section 3.4."""

    def __init__(self, config):
        super().__init__()
        self.grounding = nn.Parameter(torch.empty(config.grounding_queries, config.width))
        self.pair = nn.Parameter(torch.empty(1, config.width))
        attentions = ("image_own", "image_other", "text_own", "text_other")
        self.layers = nn.ModuleList(
            block(config, *attentions, feed_forwards=["image_feed_forward", "text_feed_forward"])
            for _ in range(config.decoder_depth)
        )
        self.image_norm, self.text_norm = nn.LayerNorm(config.width), nn.LayerNorm(config.width)
        self.fuse = Attention(config.width, config.heads)

    def forward(self, class_token, visual, text, padded):
        batch = text.shape[0]
        image_queries, text_queries = torch.cat([class_token, self.grounding.repeat(batch, 1, 1)], dim=1), text
        for layer in self.layers:
            image_queries = layer["image_own"](image_queries, visual)
            image_queries = layer["image_feed_forward"](layer["image_other"](image_queries, text, padded))
            text_queries = layer["text_own"](text_queries, text, padded)
            text_queries = layer["text_feed_forward"](layer["text_other"](text_queries, visual))
        image_queries, text_queries = self.image_norm(image_queries), self.text_norm(text_queries)
        padded = torch.cat([torch.zeros_like(image_queries[..., 0], dtype=torch.bool), padded], dim=1)
        pair = self.fuse(self.pair.repeat(batch, 1, 1), torch.cat([image_queries, text_queries], dim=1), padded)
        return image_queries, text_queries, pair[:, 0]


class Literal(nn.Module):
    def __init__(self, config, weights):
        super().__init__()
        width, text = config.width, config.text
        self.mean = nn.Buffer(torch.tensor(config.pixel_mean)[:, None, None], persistent=False)
        self.std = nn.Buffer(torch.tensor(config.pixel_std)[:, None, None], persistent=False)
        self.vit = VisionTransformer(
            config.image_size,
            config.patch_size,
            num_classes=0,
            embed_dim=width,
            depth=config.image_depth,
            num_heads=config.heads,
        )
        shape = BertConfig(
            vocab_size=text.vocabulary,
            hidden_size=text.width,
            num_hidden_layers=text.depth,
            num_attention_heads=text.heads,
            intermediate_size=4 * text.width,
            max_position_embeddings=text.positions,
        )
        project = nn.Identity() if text.width == width else nn.Linear(text.width, width)
        self.text = nn.ModuleDict({"bert": BertModel(shape, add_pooling_layer=False), "project": project})
        self.frequency, self.mutual, self.decoder = Frequency(config), Mutual(config), Decoder(config)
        for name, out in (("binary", 1), ("face_kind", 2), ("text_kind", 2), ("box", 5), ("token", 1)):
            self.add_module(f"{name}_head", ffn(width, width, out))
        self.load_state_dict(stock_layout(dict(weights), config))
        self.eval()

    def forward(self, pixels, ids, mask):
        image = ((pixels.float() / 255 - self.mean) / self.std).to(self.mean.dtype)
        tokens = self.vit.forward_features(image)
        visual = self.mutual(tokens[:, 1:], self.frequency(image))
        text = self.text["project"](self.text["bert"](ids, attention_mask=mask).last_hidden_state)
        faces, words, pair = self.decoder(tokens[:, :1], visual, text, ~mask)
        kinds = torch.cat([self.face_kind_head(faces[:, 0]), self.text_kind_head(words[:, 0])], dim=1)
        grounded = self.box_head(faces[:, 1:])
        return (
            self.binary_head(pair)[:, 0],
            kinds,
            grounded[..., :4].sigmoid(),
            grounded[..., 4],
            self.token_head(words)[..., 0],
        )


def stock_layout(weights, config):
    """The product's tensors, renamed and reshaped for the stock layers."""
    width, patch = config.width, config.patch_size
    for prefix in [name.removesuffix("out.weight") for name in weights if name.endswith(".out.weight")]:
        matrices = [weights.pop(f"{prefix}{part}.weight") for part in ("query", "key", "value")]
        biases = [weights.pop(f"{prefix}query.bias"), torch.zeros(width), weights.pop(f"{prefix}value.bias")]
        weights[f"{prefix}attention.in_proj_weight"] = torch.cat(matrices)
        weights[f"{prefix}attention.in_proj_bias"] = torch.cat(biases)
        for part in ("weight", "bias"):
            weights[f"{prefix}attention.out_proj.{part}"] = weights.pop(f"{prefix}out.{part}")
    weights["frequency.patches.weight"] = weights["frequency.patches.weight"].reshape(width, 3, patch, patch)
    for level, scale in enumerate((4, 2)):
        matrix = weights.pop(f"mutual.pyramid.enlarge.{level}.weight")
        weights[f"mutual.pyramid.{level}.weight"] = matrix.reshape(scale, scale, width, width).permute(3, 2, 0, 1)
    weights["mutual.pyramid.2.weight"] = weights.pop("mutual.pyramid.enlarge.2.weight")[..., None, None]
    shrink = weights.pop("mutual.pyramid.shrink.weight")
    weights["mutual.pyramid.3.weight"] = shrink.reshape(width, 2, 2, width).permute(0, 3, 1, 2)
    unused = ("mutual.box.", "mutual.waves", "mutual.pyramid.anchors")
    return {name: tensor for name, tensor in weights.items() if not name.startswith(unused)}
