import numpy as np


def dct_basis(size: int) -> np.ndarray:
    """Row k is the orthonormal cosine of frequency k."""
    cosines = np.cos(np.outer(np.arange(size), np.arange(size) + 0.5) * np.pi / size)
    return (cosines / np.linalg.norm(cosines, axis=1, keepdims=True)).astype(np.float32)
