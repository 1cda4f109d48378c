"""A fork server's first import, and for no other process.

Collections would take a fifth of the time of its imports. In a child, they would touch, and so
copy, every inherited object.
"""

import gc
import os

gc.disable()
os.register_at_fork(before=gc.freeze, after_in_child=gc.enable)
