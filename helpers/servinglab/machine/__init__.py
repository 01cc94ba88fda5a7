"""What this machine has, and the settings that follow from it."""
