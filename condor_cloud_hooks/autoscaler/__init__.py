"""The autoscaler: a snapshot of the pool, then a plan, then launches."""
