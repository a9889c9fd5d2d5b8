"""The recipe `keyed`: every score is a secret normal key times a vector worked out from the evidence.

features      what the tracer sees of an image
marks         the noise in the classifier's weights
recipe        their strengths, from the seller's samples
probe         images as vectors, with `gradients`
guesses       the table of those vectors
significance  the tests of a table
weighing      p-values, with every choice paid for
attribution   which images carry the evidence
scoring       all of that, for one case
"""

from .recipe import KeyedRecipe

__all__ = ["KeyedRecipe"]
