"""Loopback web servers that send exactly the bytes a test asks for, over TCP, TLS or HTTP/2."""

import contextlib
import socket
import ssl
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from io import BufferedIOBase

import h2.config
import h2.connection
import h2.events


@dataclass
class Request:
    method: str
    target: str
    headers: dict[str, str]
    body: bytes = b""
    peer: socket.socket = field(default=None, repr=False)  # type: ignore[assignment]


# The bytes of a whole response, or a function that gives them, or sends them to `request.peer`
# itself and gives None to hang up.
Reply = bytes | Callable[[Request], bytes | None]


def response(body: bytes = b"", status: int = 200, **headers: str) -> bytes:
    lines = [f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items()]
    head = f"HTTP/1.1 {status} Status\r\n{''.join(lines)}Content-Length: {len(body)}\r\n\r\n"
    return head.encode() + body


def read_request(reader: BufferedIOBase) -> Request | None:
    words = reader.readline().decode().split()
    if not words:
        return None
    headers = {}
    while line := reader.readline().decode().strip():
        name, _, value = line.partition(":")
        headers[name.lower()] = value.strip()
    return Request(words[0], words[1], headers, reader.read(int(headers.get("content-length", 0))))


class WebServer:
    """Answers each target in `routes`, or the route "*"; keeps the requests that it got."""

    def __init__(self, routes: dict[str, Reply], tls: ssl.SSLContext | None = None) -> None:
        self.routes, self.tls = routes, tls
        self.requests: list[Request] = []
        self.connections = 0
        self.listener = socket.create_server(("127.0.0.1", 0), backlog=4096)
        self.port = self.listener.getsockname()[1]
        self.host = f"127.0.0.1:{self.port}"
        self.url = f"{'https' if tls else 'http'}://{self.host}"
        threading.Thread(target=self.accept, daemon=True).start()

    def close(self) -> None:
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()

    def accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                peer, _ = self.listener.accept()
                self.connections += 1
                threading.Thread(target=self.serve, args=(peer,), daemon=True).start()

    def serve(self, plain: socket.socket) -> None:
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with contextlib.suppress(OSError), plain:
            if not self.tls:
                return self.serve_http1(plain)
            with self.tls.wrap_socket(plain, server_side=True) as peer:
                is_http2 = peer.selected_alpn_protocol() == "h2"
                (self.serve_http2 if is_http2 else self.serve_http1)(peer)

    def answer(self, request: Request) -> bytes | None:
        self.requests.append(request)
        reply = self.routes.get(request.target, self.routes.get("*", response(status=404)))
        return reply(request) if callable(reply) else reply

    def serve_http1(self, peer: socket.socket) -> None:
        with peer.makefile("rb") as reader:
            while request := read_request(reader):
                request.peer = peer
                reply = self.answer(request)
                if reply is None:
                    return
                peer.sendall(reply)

    def serve_http2(self, peer: socket.socket) -> None:
        """Over HTTP/2, a route's bytes are the body alone."""
        config = h2.config.H2Configuration(client_side=False, header_encoding="utf-8")
        connection = h2.connection.H2Connection(config)
        connection.initiate_connection()
        arriving: dict[int, Request] = {}
        unsent: dict[int, memoryview] = {}
        while data := peer.recv(65536):
            for event in connection.receive_data(data):
                if isinstance(event, h2.events.RequestReceived):
                    headers = dict(event.headers)
                    arriving[event.stream_id] = Request(
                        headers[":method"], headers[":path"], headers
                    )
                elif isinstance(event, h2.events.DataReceived):
                    arriving[event.stream_id].body += event.data
                    connection.acknowledge_received_data(len(event.data), event.stream_id)
                elif isinstance(event, h2.events.StreamEnded):
                    body = self.answer(arriving.pop(event.stream_id))
                    connection.send_headers(event.stream_id, [(":status", "200"), ("via", "h2")])
                    unsent[event.stream_id] = memoryview(body or b"")
                elif isinstance(event, h2.events.StreamReset):
                    unsent.pop(event.stream_id, None)
            send_within_windows(connection, unsent)
            peer.sendall(connection.data_to_send())


def send_within_windows(
    connection: h2.connection.H2Connection, unsent: dict[int, memoryview]
) -> None:
    for stream, body in list(unsent.items()):
        while body and (window := connection.local_flow_control_window(stream)) > 0:
            size = min(window, connection.max_outbound_frame_size)
            connection.send_data(stream, bytes(body[:size]))
            body = unsent[stream] = body[size:]
        if not body:
            connection.end_stream(stream)
            del unsent[stream]
