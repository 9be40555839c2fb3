"""The way in from PyTorch. `torch.compile(model, backend="gradplan")` needs no import of this."""

from gradplan.torch.backend import FallbackWarning
from gradplan.torch.gpu import synchronize
from gradplan.torch.train.step import TrainStep, export

__all__ = ["FallbackWarning", "TrainStep", "export", "synchronize"]
