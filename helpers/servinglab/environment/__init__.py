"""Building and entering the environment. Standard library only, from Python 3.10."""
