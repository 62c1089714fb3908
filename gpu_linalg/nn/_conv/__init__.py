"""Convolutions in one to three dimensions, and their gradients."""

from gpu_linalg.nn._conv.op import conv, conv_backward_data, conv_backward_filter

__all__ = ["conv", "conv_backward_data", "conv_backward_filter"]
