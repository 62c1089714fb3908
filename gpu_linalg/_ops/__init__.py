"""The operations, a folder for each. The files beside those folders hold what several of them share."""
