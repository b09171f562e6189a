"""A Prefect server that lives no longer than the process that started it. See supervisor.py."""

from __future__ import annotations

import gc
import os
import socket
import sys
import threading


def main(port: int) -> None:
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        sys.exit(os.strerror(error.errno or 0))
    print(listener.getsockname()[1], flush=True)

    gc.disable()  # start-up makes millions of objects, and no garbage
    import uvicorn
    from prefect.server.api.server import create_app

    from ope_lib.flows.server.database import take_turns

    take_turns()
    server = uvicorn.Server(
        uvicorn.Config(create_app(), log_config=None, timeout_graceful_shutdown=2)
    )
    gc.freeze()
    gc.enable()

    def stop_with_parent() -> None:
        os.read(sys.stdin.fileno(), 1)  # returns when the parent closes the pipe, or dies
        server.should_exit = True

    threading.Thread(target=stop_with_parent, daemon=True).start()
    server.run([listener])
    os._exit(0 if server.started else 1)  # freeing every module would take a second


if __name__ == "__main__":
    main(int(sys.argv[1]))
