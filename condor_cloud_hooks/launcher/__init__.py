"""The life of an annex, across the pool and the cloud: create, status, extend, off and check."""
