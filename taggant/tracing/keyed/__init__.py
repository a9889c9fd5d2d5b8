"""The recipe `keyed`: every score is a secret normal key times a vector worked out from the evidence.

features      what the tracer sees of an image
marks         the noise in the classifier's weights, with `layers`
shaping       where that noise goes
strength      how much of each the accuracy budget allows
recipe        a secret as a copy
probe         images as vectors
guesses       the table of those vectors
significance  the tests of a table
weighing      p-values, with every choice paid for
attribution   which images carry the evidence
scoring       all of that, for one case
"""

from .recipe import KeyedRecipe

__all__ = ["KeyedRecipe"]
