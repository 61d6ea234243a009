"""The checkpoint store.

`transfer`, `archive`, `remote`, `manifest` and `ticket` make up the file transfer plug-in. It travels with each job
to machines that may have no hooks, so those modules use only the standard library of Python 3.6.
"""
