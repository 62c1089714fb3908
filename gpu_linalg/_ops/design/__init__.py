"""The products of a design: `matmul`, `gram`, `crossprod` and the diagonal of XAXᵀ."""
