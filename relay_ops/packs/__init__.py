"""Packs: folders that tune on a GPU host which has only NVIDIA's driver, Python and NumPy.

`writing` and `batches` make them. The other modules travel in them, so they must import with NumPy alone.
"""
