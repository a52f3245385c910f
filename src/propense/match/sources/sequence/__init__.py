"""The source ``sequence``: `gru` is the network, `fit` trains it, and `source` retrieves with it."""
