"""Fits, written on the public operations."""
