"""Taggant sells marked copies of an image classifier and traces adversarial images back to one.

tracing     recipes, copies, scores and verdicts: tensors in, tensors out
inputs      images, samples and classifiers, read from the files that people have
evaluation  attacks and experiments
store       tables and content-addressed files
service     the use cases, as plain functions
cli, app, workers   thin fronts on the service
"""
