"""A matrix of blocks of columns, which is never expanded."""
