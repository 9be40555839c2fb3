"""torchvision's Faster R-CNN as PyTorch exports it, against ONNX Runtime."""

import numpy as np
import pytest
import torch
from beside_runtime import Both, ops_of
from torch import nn
from torchvision.models import detection
from torchvision.ops import MultiScaleRoIAlign

pytestmark = pytest.mark.slow


@pytest.mark.filterwarnings("ignore")
def test_a_detector_at_changing_sizes(tmp_path):
    backbone = nn.Sequential(nn.Conv2d(3, 8, 5, 4), nn.ReLU(), nn.Conv2d(8, 8, 3, 2))
    backbone.out_channels = 8
    model = detection.FasterRCNN(
        backbone,
        min_size=64,
        max_size=96,
        rpn_anchor_generator=detection.rpn.AnchorGenerator([(16, 32)], [(0.5, 1, 2)]),
        rpn_pre_nms_top_n_test=80,
        rpn_post_nms_top_n_test=25,
        box_roi_pool=MultiScaleRoIAlign(["0"], 3, 2),
        box_head=detection.faster_rcnn.TwoMLPHead(8 * 3 * 3, 16),
        box_predictor=detection.faster_rcnn.FastRCNNPredictor(16, 3),
    ).eval()
    for weight in model.parameters():  # so that scores are too far apart for rounding to swap them
        nn.init.normal_(weight, std=0.15)
    path = tmp_path / "detector.onnx"
    names = {"input_names": ["image"], "dynamic_axes": {"image": [1, 2]}}
    torch.onnx.export(model, ([torch.rand(3, 64, 80)],), path, dynamo=False, **names)
    assert {"NonMaxSuppression", "RoiAlign"} <= ops_of(path)
    both = Both(path)
    for size in (64, 80), (71, 50):
        found = both.check({"image": np.random.rand(3, *size).astype(np.float32)}, 1e-4)
        assert all(len(each) > 3 for each in found.values())
