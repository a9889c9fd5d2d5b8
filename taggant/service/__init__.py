"""The use cases, as plain functions given a Site and the Actor who asks. Each group imports only those above it.

core           the site, who may use it, its jobs and its journal
selling        models, buyers and their copies
investigating  evidence, cases and their exports
running        workers, backups and tidying

Modules that only list and look things up do not import torch, so that their commands start at once.
"""
