"""Where the servers patch upstream's internals, or use its private names. No setting does these.

Each file gives its reasons, and `test_patches.py` fails when upstream moves what it relies on.
Exported projects carry `ray_node.py` and `ray_loopback.py`, so those import nothing of ours.
"""

from pathlib import Path

FOLDER = Path(__file__).parent
