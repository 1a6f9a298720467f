"""`da-bench run`: `session` starts it, `runner` turns runs into `steps`, and a `worker` does each of the `jobs`."""
