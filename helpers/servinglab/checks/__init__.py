"""What the exercise checks of several chapters share.

`servinglab.checks.NAME` is the `checks.py` in the folder of the chapter with that name.
"""
