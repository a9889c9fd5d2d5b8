"""What every use case stands on: the site, who may use it, its jobs and its journal."""
