"""The paper's losses (3.1 and 3.3), and more for short runs and refreshes. Each is a sum over examples."""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import generalized_box_iou_loss, sigmoid_focal_loss

from ufaformer.model.layers import FoldedAttention
from ufaformer.model.network import ImageFeatures, Network, Outputs
from ufaformer_schemas import KINDS
from ufaformer_trainer.batch import Batch
from ufaformer_trainer.matching import match, xyxy
from ufaformer_trainer.presets import Recipe

_TEMPERATURE = 0.1
_GAZE_WEIGHT = 0.5
_TRACE_WEIGHT = 3.0
_FAINTEST, _PLAINEST = 1.5, 5.5  # grey levels of change, from what JPEG alone causes to a certain edit


class Objective(nn.Module):
    """The network with its losses, as one module so that distributed training sees every parameter in use."""

    def __init__(self, network: Network, recipe: Recipe, parent: Network | None = None) -> None:
        super().__init__()
        self.network, self.recipe = network, recipe
        self.parent = parent and parent.requires_grad_(False)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        image, text, outputs = predict(self.network, batch)
        known = ~batch.tokens.isnan()
        focal = sigmoid_focal_loss(outputs.tokens, batch.tokens.nan_to_num(), alpha=0.25, gamma=2) * known
        return {
            "binary": _cross_entropy(outputs.manipulated, batch.manipulated).sum(),
            "kinds": _cross_entropy(outputs.kinds, batch.kinds).mean(1).sum(),
            "tokens": self.recipe.token_weight * (focal.sum(1) / known.sum(1).clamp(min=1)).sum(),
            "grounding": self._grounding(outputs, batch),
            "pyramid": self._pyramid(image, batch),
            "contrast": self.recipe.contrast_weight * _contrast(image.features, text, batch),
        } | ({"rehearsal": _rehearsal(self.parent, outputs, batch)} if self.parent else {})

    def _grounding(self, outputs: Outputs, batch: Batch) -> Tensor:
        total = outputs.faces.new_zeros(())
        for logits, boxes, image in zip(outputs.faces, outputs.boxes_cxcywh, batch.image_index.tolist(), strict=True):
            if (truth := batch.boxes_cxcywh[image]) is not None:
                owner = match(logits, boxes, truth)
                total = (
                    total + _cross_entropy(logits, (owner >= 0).float()).mean() + self._box_loss(boxes, truth, owner)
                )
        return total

    def _pyramid(self, image: ImageFeatures, batch: Batch) -> Tensor:
        mutual = self.network.mutual
        anchors = mutual.pyramid.anchors
        all_logits = torch.cat(image.selection.logits, dim=1).float()
        # Only images with a manipulated face need the box head.
        forged = [i for i, truth in enumerate(batch.boxes_cxcywh) if truth is not None and len(truth)]
        proposals = (
            dict(zip(forged, mutual.boxes_cxcywh(image.selection.features, forged), strict=True)) if forged else {}
        )
        gazes = dict(zip(forged, self._gaze(image.features[forged]) if forged else (), strict=True))
        total = traces(all_logits, anchors, batch) if self.recipe.dense else all_logits.new_zeros(())
        for i, (logits, truth) in enumerate(zip(all_logits, batch.boxes_cxcywh, strict=True)):
            if truth is None:
                continue
            chosen = torch.zeros_like(logits)
            if i in proposals:
                owner = match(logits, proposals[i], truth)
                if self.recipe.dense:
                    inside, which = ((anchors[:, None, :2] - truth[:, :2]).abs() < 0.4 * truth[:, 2:]).all(-1).max(1)
                    owner = torch.where(inside, which, owner)
                    # Box losses alone take very long to turn the decoder's attention to the face.
                    levels = zip((owner >= 0).split(mutual.pyramid.sizes), image.selection.kept, strict=True)
                    on_face = (gazes[i] * torch.cat([level[kept[i]] for level, kept in levels])).sum(-1)
                    total = total - _GAZE_WEIGHT * (on_face + 1e-3).log().mean()
                chosen = (owner >= 0).float()
                total = total + self._box_loss(proposals[i], truth, owner)
            # The few chosen locations weigh as much as all the others together.
            weights = chosen / chosen.sum().clamp(min=1) + (1 - chosen) / (1 - chosen).sum()
            total = total + (_cross_entropy(logits, chosen) * weights).sum()
        return total

    def _gaze(self, features: Tensor) -> Tensor:
        """Where the image queries first attend, [B, queries × heads, kept]."""
        attention = cast(FoldedAttention, self.network.get_submodule("decoder.layers.0.image_own"))
        queries = torch.cat([features[:, :1], self.network.decoder.grounding.expand(len(features), -1, -1)], dim=1)
        queries = attention.query(attention.norm(queries)).unflatten(-1, (attention.heads, -1))
        return attention.logits(queries, features)[..., -sum(self.network.mutual.kept) :].float().softmax(-1)

    def _box_loss(self, boxes_cxcywh: Tensor, truth_cxcywh: Tensor, owner: Tensor) -> Tensor | float:
        if not len(truth_cxcywh):
            return 0.0
        boxes, truth = boxes_cxcywh[owner >= 0], truth_cxcywh[owner[owner >= 0]]
        loss: Tensor = (boxes - truth).abs().sum(-1) + generalized_box_iou_loss(xyxy(boxes), xyxy(truth))
        return self.recipe.box_weight * loss.mean()


def traces(logits: Tensor, anchors: Tensor, batch: Batch) -> Tensor:
    """Where an image has its pristine twin beside it, teaches the pyramid which locations changed."""
    if not len(batch.twins):
        return logits.new_zeros(())
    before, after = batch.pixels[batch.twins].float().unbind(1)
    change = F.avg_pool2d((after - before).abs().mean(1, keepdim=True), 12, stride=4, padding=4)
    centres = (2 * anchors[:, :2] - 1).expand(len(change), 1, -1, -1)
    change = F.grid_sample(change, centres, align_corners=False)[:, 0, 0]
    changed = ((change - _FAINTEST) / (_PLAINEST - _FAINTEST)).clamp(0, 1)
    pristine, forged = logits[batch.twins].unbind(1)
    missed = (F.softplus(-forged) * changed).sum(1) / changed.sum(1).clamp(min=8)
    mistaken = (F.softplus(forged) * (1 - changed) + F.softplus(pristine)).mean(1)
    return _TRACE_WEIGHT * (missed + 2 * mistaken).sum()


def _contrast(image: Tensor, text: Tensor, batch: Batch) -> Tensor:
    """Where there are swaps to learn, draws each image to its own caption among the micro-batch's."""
    swapped = batch.kinds[:, KINDS.index("text_swap")]
    if not (swapped == 1).any():
        return swapped.new_zeros(())
    images, captions = batch.image_index[swapped == 0], batch.text_index[swapped == 0]
    pictures = F.normalize(image[:, 1:].mean(1).float()).index_select(0, images)
    similarity = (pictures @ F.normalize(text[:, 0].float()).T).float()
    return 2 * F.cross_entropy(similarity / _TEMPERATURE, captions, reduction="sum")


def _rehearsal(parent: Network, outputs: Outputs, batch: Batch) -> Tensor:
    """Holds every head to the parent's answer on the examples that have no label."""
    rows = batch.manipulated.isnan().nonzero()[:, 0]
    if not len(rows):
        return outputs.faces.new_zeros(())
    images, image_index = batch.image_index[rows].unique(return_inverse=True)
    part = batch._replace(pixels=batch.pixels[images], image_index=image_index, text_index=batch.text_index[rows])
    old, new = predict(parent, part)[2], Outputs(*(output[rows] for output in outputs))
    mask = batch.mask[part.text_index]
    return (
        _cross_entropy(new.manipulated, old.manipulated.sigmoid())
        + _cross_entropy(new.kinds, old.kinds.sigmoid()).mean(1)
        + _cross_entropy(new.faces, old.faces.sigmoid()).mean(1)
        + ((new.boxes_cxcywh - old.boxes_cxcywh).abs().sum(2) * old.faces.sigmoid()).sum(1)
        + (_cross_entropy(new.tokens, old.tokens.sigmoid()) * mask).sum(1) / mask.sum(1)
    ).sum()


def predict(network: Network, batch: Batch) -> tuple[ImageFeatures, Tensor, Outputs]:
    image = network.encode_image(batch.pixels)
    text = network.text(batch.ids, batch.mask)
    pairs = image.features.index_select(0, batch.image_index), text.index_select(0, batch.text_index)
    return image, text, network.decode(*pairs, batch.mask[batch.text_index])


def _cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """Zero where the target is unknown."""
    return F.binary_cross_entropy_with_logits(logits, targets.nan_to_num(), reduction="none") * ~targets.isnan()
