"""The way in from PyTorch. `torch.compile(model, backend="gradplan")` needs no import of this."""

from gradplan.torch.backend import FallbackWarning

__all__ = ["FallbackWarning"]
