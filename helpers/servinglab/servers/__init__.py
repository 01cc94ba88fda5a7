"""One file or folder for each real server, and the launch and supervisor that they share.

The names in a server's `__all__` become public names of `servinglab`.
"""
