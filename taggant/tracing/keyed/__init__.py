"""The recipe `keyed`: every score is a secret normal key times a vector worked out from the evidence.

features      what the tracer sees of an image
marks         the noise in the classifier's weights
recipe        their strengths, from the seller's samples
probe         evidence as vectors
significance  vectors and keys as p-values
"""

from .recipe import KeyedRecipe

__all__ = ["KeyedRecipe"]
