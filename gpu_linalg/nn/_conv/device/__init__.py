"""Convolutions on a device: the choice of algorithm, the tiles and the kernels."""
