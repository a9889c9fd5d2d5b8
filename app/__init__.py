"""The HTTP API and the console: thin fronts on `taggant.service`."""
