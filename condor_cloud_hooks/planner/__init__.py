"""Waiting jobs and machines on offer in, machines to launch out. It calls neither the pool nor a cloud."""
