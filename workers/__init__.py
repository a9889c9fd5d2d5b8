"""Two thin drivers of `taggant.service.running.work.run_next`."""
