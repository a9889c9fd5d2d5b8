"""Two thin drivers of `taggant.service.work.run`."""
