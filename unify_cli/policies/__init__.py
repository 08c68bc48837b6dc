"""One file per mode and baseline. Each is derived from the problem alone."""
