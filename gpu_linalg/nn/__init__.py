"""Fused layers, gathered products and convolutions."""

from gpu_linalg.nn._conv import conv, conv_backward_data, conv_backward_filter
from gpu_linalg.nn._gather import gather_matmul
from gpu_linalg.nn._layer import Linear
from gpu_linalg.nn._linear import linear

__all__ = ["Linear", "conv", "conv_backward_data", "conv_backward_filter", "gather_matmul", "linear"]
