"""One module for each real server, and the supervisor that they share."""
