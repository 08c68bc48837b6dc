"""From a request to a finished run, without Hydra."""
