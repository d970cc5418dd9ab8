"""The paper's losses (3.1 and 3.3). Each is a sum over examples, so micro-batches and processes simply add up."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import generalized_box_iou_loss, sigmoid_focal_loss

from ufaformer.model.network import ImageFeatures, Network, Outputs
from ufaformer_trainer.batch import Batch
from ufaformer_trainer.matching import match, xyxy
from ufaformer_trainer.presets import Recipe


class Objective(nn.Module):
    """The network with its losses, as one module so that distributed training sees every parameter in use."""

    def __init__(self, network: Network, recipe: Recipe) -> None:
        super().__init__()
        self.network, self.recipe = network, recipe

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        image, outputs = predict(self.network, batch)
        known = ~batch.tokens.isnan()
        focal = sigmoid_focal_loss(outputs.tokens, batch.tokens.nan_to_num(), alpha=0.25, gamma=2) * known
        return {
            "binary": _cross_entropy(outputs.manipulated, batch.manipulated).sum(),
            "kinds": _cross_entropy(outputs.kinds, batch.kinds).mean(1).sum(),
            "tokens": self.recipe.token_weight * (focal.sum(1) / known.sum(1).clamp(min=1)).sum(),
            "grounding": self._grounding(outputs, batch),
            "pyramid": self._pyramid(image, batch),
        }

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
        all_logits = torch.cat(image.level_logits, dim=1).float()
        # Only images with a manipulated face need the box head.
        forged = [i for i, truth in enumerate(batch.boxes_cxcywh) if truth is not None and len(truth)]
        proposals = dict(zip(forged, mutual.boxes_cxcywh(image.levels, forged), strict=True)) if forged else {}
        total = all_logits.new_zeros(())
        for i, (logits, truth) in enumerate(zip(all_logits, batch.boxes_cxcywh, strict=True)):
            if truth is None:
                continue
            chosen = torch.zeros_like(logits)
            if i in proposals:
                owner = match(logits, proposals[i], truth)
                if self.recipe.dense:
                    inside, which = ((anchors[:, None, :2] - truth[:, :2]).abs() < 0.4 * truth[:, 2:]).all(-1).max(1)
                    owner = torch.where(inside, which, owner)
                chosen = (owner >= 0).float()
                total = total + self._box_loss(proposals[i], truth, owner)
            # The few chosen locations weigh as much as all the others together.
            weights = chosen / chosen.sum().clamp(min=1) + (1 - chosen) / (1 - chosen).sum()
            total = total + (_cross_entropy(logits, chosen) * weights).sum()
        return total

    def _box_loss(self, boxes_cxcywh: Tensor, truth_cxcywh: Tensor, owner: Tensor) -> Tensor | float:
        if not len(truth_cxcywh):
            return 0.0
        boxes, truth = boxes_cxcywh[owner >= 0], truth_cxcywh[owner[owner >= 0]]
        loss: Tensor = (boxes - truth).abs().sum(-1) + generalized_box_iou_loss(xyxy(boxes), xyxy(truth))
        return self.recipe.box_weight * loss.mean()


def predict(network: Network, batch: Batch) -> tuple[ImageFeatures, Outputs]:
    image = network.encode_image(batch.pixels)
    text = network.text(batch.ids, batch.mask).index_select(0, batch.text_index)
    return image, network.decode(image.features.index_select(0, batch.image_index), text, batch.mask[batch.text_index])


def _cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """Zero where the target is unknown."""
    return F.binary_cross_entropy_with_logits(logits, targets.nan_to_num(), reduction="none") * ~targets.isnan()
