"""A fitted model as a file, a `literal` network and a `torch_module`. The last two import torch."""

from ._file import read_model, write_model

__all__ = ["read_model", "write_model"]
