"""Choosing a penalty, for any family: `folds`, `criteria`, and the `search`."""
