"""The autoscaler: a snapshot of the pool and the cloud, then a pure `decide`, then the calls that it asks for."""
