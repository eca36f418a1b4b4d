"""An HTTP server that accepts only same-origin requests on the loopback address."""

import socket
from collections.abc import Callable, Sequence

import uvicorn
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import BaseRoute
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cavok.errors import CavokError

HOST = "127.0.0.1"
_RESPONSE_HEADERS = [(b"cache-control", b"no-store"), (b"x-frame-options", b"DENY")]


def _find_origin_violation(headers: Headers) -> str | None:
    """Return the reason to reject a request with these headers, or None to accept it."""
    host = headers.get("host", "")
    # Any port is accepted, because an SSH tunnel may change it.
    hostname, _, port = host.partition(":")
    if hostname not in (HOST, "localhost") or not (port.isdigit() or hostname == host):
        return f"the Host header must be {HOST} or localhost."
    origin = f"http://{host}"
    is_cross_site = headers.get("sec-fetch-site") in ("cross-site", "same-site")
    is_navigation = headers.get("sec-fetch-dest") == "document"
    if headers.get("origin", origin) != origin or (is_cross_site and not is_navigation):
        return "cross-origin requests are not allowed."
    return None


class SameOriginMiddleware:
    """Rejects cross-origin and DNS-rebinding requests with status 403, and forbids caching and framing.

    Args:
        app: The application to protect.
    """

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), *_RESPONSE_HEADERS]
            await send(message)

        violation = None if scope["type"] == "lifespan" else _find_origin_violation(Headers(scope=scope))
        app = self.app if violation is None else PlainTextResponse(f"Forbidden: {violation}", 403)
        await app(scope, receive, send_with_headers)


def _create_error_response(request: Request, error: Exception) -> Response:
    return PlainTextResponse(str(error), 400)


def create_app(routes: Sequence[BaseRoute]) -> Starlette:
    """Create a web application behind `SameOriginMiddleware`.

    Args:
        routes: The routes. A `CavokError` or `OSError` from one becomes a response with status 400 and its message.

    Returns:
        The application.
    """
    return Starlette(
        routes=routes,
        middleware=[Middleware(SameOriginMiddleware)],
        exception_handlers={CavokError: _create_error_response, OSError: _create_error_response},
    )


def open_listener(port: int) -> socket.socket:
    """Open a listening socket on the loopback address.

    Args:
        port: The port, or 0 for any free port.

    Returns:
        The socket.

    Raises:
        CavokError: If the port is in use or out of range.
    """
    try:
        return socket.create_server((HOST, port))
    except (OSError, OverflowError) as error:
        raise CavokError(f"Cannot listen on {HOST}:{port}: {error}. Choose another --port.") from None


def serve_app(app: Starlette, listener: socket.socket, on_start: Callable[[str], None]) -> None:
    """Serve an application until the process is interrupted.

    Args:
        app: The application.
        listener: A socket from `open_listener`.
        on_start: Called with the URL before the first request is handled.
    """
    on_start(f"http://{HOST}:{listener.getsockname()[1]}/")
    uvicorn.Server(uvicorn.Config(app, log_level="warning", ws="none")).run([listener])
