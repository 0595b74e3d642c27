"""Embeddings from an edge list: accuracy beside other packages, the defaults, and scale."""
