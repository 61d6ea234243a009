"""The autoscaler's own `decide`, and the nodes' own policy, on a trace of jobs."""
