"""Turning a stock image into a node or a pool host."""
