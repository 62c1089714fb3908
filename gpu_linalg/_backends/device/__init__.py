"""What real and simulated devices have in common: their protocol, arrays, BLAS and transfers."""
