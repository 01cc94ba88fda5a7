"""Reading a log to find out what went wrong."""
