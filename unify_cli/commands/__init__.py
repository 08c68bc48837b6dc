"""One file per command. The only place that knows Hydra."""
