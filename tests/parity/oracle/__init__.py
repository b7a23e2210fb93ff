"""Every router in PyTorch, written from the formulas of docs/routers.md: dense, slow and in fp64.

Tensors have the names and shapes that they have in starmoe's checkpoints. T is the tokens of a
micro-batch, D the width, E the number of experts and k is top_k.
"""
