"""The application that servers.test.js runs under gunicorn."""

import os
import signal


def app(environ, start_response):
    # A socket that closes with unread input is reset, which could discard the start of the reply.
    environ["wsgi.input"].read()
    with open("arrivals", "a") as arrivals:
        print(environ["HTTP_CRONCE_JOB_ID"], file=arrivals)
    path = environ["PATH_INFO"]
    start_response("200 OK", [] if path == "/chunked" else [("Content-Length", "11")])
    yield b"begun"
    if path != "/" and environ["HTTP_CRONCE_ATTEMPT"] == "1":
        os.kill(os.getpid(), signal.SIGKILL)
    yield b", done"
