"""The QR factorisation, by Householder reflections on blocks of rows."""

from gpu_linalg._ops.qr.op import qr

__all__ = ["qr"]
