"""Python loads this in the processes of a test run, most of which import a lot and end soon.

Looking for reference cycles, during imports and again at exit, is about a fifth of that work.
"""

import atexit
import gc

gc.set_threshold(50_000)
atexit.register(gc.freeze)
