"""What all Python tests share: seeded draws, and the sampling of tests/sampling.cmake."""

import collections
import os
import random
import sys

import pytest


@pytest.fixture(autouse=True)
def seeded():
    random.seed(0)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(0)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(0)


@pytest.hookimpl(trylast=True)  # after -m has chosen
def pytest_collection_modifyitems(items):
    every = 1 if os.environ.get("TEST_ALL") == "1" else int(os.environ.get("TEST_EVERY", "1"))
    rows = collections.defaultdict(list)
    for item in items:
        rows[item.path, item.originalname].append(item)
    items[:] = [item for table in rows.values() for item in table[::every]]
