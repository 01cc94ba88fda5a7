"""Exercise checks: one module for each chapter, named after it."""
