"""Fused layers, gathered products and convolutions."""

from gpu_linalg._pickling import pickle_as_public
from gpu_linalg.nn._conv import conv, conv_backward_data, conv_backward_filter
from gpu_linalg.nn._gather import gather_matmul
from gpu_linalg.nn._linear import linear
from gpu_linalg.nn._linear.layer import Linear

__all__ = ["Linear", "conv", "conv_backward_data", "conv_backward_filter", "gather_matmul", "linear"]

pickle_as_public(__name__)
