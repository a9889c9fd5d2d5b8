"""The use cases, as plain functions given a Site and the Actor who asks.

Only building, evidence, exports, loaded, pictures, registration, tracing and work import torch, so that
commands that need no tensors start at once.
"""
