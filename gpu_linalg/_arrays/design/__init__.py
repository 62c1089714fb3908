"""`Design`, and the functions that build one from what users have."""
