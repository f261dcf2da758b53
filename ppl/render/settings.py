"""Matplotlib's settings and the warning filters are the whole process's, so one thread at a time may change them."""

import threading

SETTINGS = threading.RLock()
