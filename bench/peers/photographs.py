"""Inputs for models of images. The time of a quantized one depends on the values, so they are parts
of scikit-learn's two photographs."""

from collections.abc import Iterator

import numpy as np
from protocol import Tensors

SIDE = 224
MEAN, DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def crops(seed: int, count: int = 12) -> Iterator[Tensors]:
    from sklearn.datasets import load_sample_images

    random, photographs = np.random.default_rng(seed), load_sample_images().images
    for i in range(count):
        whole = photographs[i % 2]
        top, left = (random.integers(size - SIDE) for size in whole.shape[:2])
        image = (whole[top : top + SIDE, left : left + SIDE] / 255 - MEAN) / DEVIATION
        yield {"pixel_values": np.ascontiguousarray(image.transpose(2, 0, 1)[None], np.float32)}
