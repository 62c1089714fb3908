"""Carrying a plan out, getting round failures, and leaving the record."""
