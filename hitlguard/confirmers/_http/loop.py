"""The one thread on which every HTTP exchange runs.

Sync and async callers then share one implementation, TLS and large bodies never stall a caller's
loop, and a request can still be withdrawn after that loop has closed.
"""

import asyncio
import os
import threading

_running: dict[int, asyncio.AbstractEventLoop] = {}


def background_loop() -> asyncio.AbstractEventLoop:
    # By process, because a forked child inherits the loop but not its thread.
    process = os.getpid()
    if process not in _running:
        loop = asyncio.new_event_loop()
        if _running.setdefault(process, loop) is not loop:
            loop.close()
        else:
            try:
                threading.Thread(
                    target=loop.run_forever, name="hitlguard-http", daemon=True
                ).start()
            except RuntimeError:
                _running.pop(process).close()
                raise
    return _running[process]
