"""Convolutions on the CPU's threads, a tile at a time, each finished while it is in cache."""
