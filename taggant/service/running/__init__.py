"""Keeping a site going: doing its jobs, backing it up and tidying it."""
