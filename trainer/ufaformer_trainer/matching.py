"""Hungarian matching between proposed and true faces, as in DETR."""

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torchvision.ops import box_convert, generalized_box_iou

# DETR's balance of confidence, L1 and GIoU.
_CONFIDENCE, _L1, _GIOU = 1.0, 5.0, 2.0


def xyxy(boxes_cxcywh: Tensor) -> Tensor:
    corners: Tensor = box_convert(boxes_cxcywh, "cxcywh", "xyxy")
    return corners


@torch.no_grad()
def match(logits: Tensor, boxes_cxcywh: Tensor, truth_cxcywh: Tensor) -> Tensor:
    """For each of N proposals, the index of the true box that it answers for, or -1."""
    owner = torch.full(logits.shape, -1, device=logits.device)
    if len(truth_cxcywh):
        cost = (
            _L1 * (boxes_cxcywh[:, None] - truth_cxcywh).abs().sum(-1)
            - _GIOU * generalized_box_iou(xyxy(boxes_cxcywh), xyxy(truth_cxcywh))
            - _CONFIDENCE * logits.sigmoid()[:, None]
        )
        proposals, truths = linear_sum_assignment(cost.nan_to_num().cpu().numpy())
        owner[torch.as_tensor(proposals)] = torch.as_tensor(truths, device=owner.device)
    return owner
