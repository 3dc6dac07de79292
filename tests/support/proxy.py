"""A TCP proxy that breaks connections the ways a network does."""

import asyncio
import socket
import struct
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from socketserver import BaseRequestHandler, ThreadingTCPServer
from urllib.parse import urlsplit


@dataclass
class Fault:
    """Spoils one run stream once `after` bytes of its response have passed.

    `how` is `close`, `reset`, `stall` (the connection stays open and silent), `end` (a well-formed
    end of the body, at the next chunk boundary) or `502` (a proxy's error page, in its place).
    """

    how: str
    after: int = 0


class Proxy(ThreadingTCPServer):
    """Each run stream takes the next of `faults`. Other requests pass untouched."""

    daemon_threads = True

    def __init__(self, url):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.target = ("127.0.0.1", urlsplit(url).port)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.faults = deque()
        self.streams = []
        self.sockets = []
        self.news = threading.Condition()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    async def opened(self, count):
        """Wait until this many run streams have been asked for."""

        def wait():
            with self.news:
                assert self.news.wait_for(lambda: len(self.streams) >= count, 30)

        await asyncio.to_thread(wait)

    def cut(self):
        """Drop every connection that is open now."""
        while self.sockets:
            _hang_up(self.sockets.pop())

    def __exit__(self, *_):
        self.shutdown()
        self.cut()
        self.server_close()


class _Connection(BaseRequestHandler):
    fault = None

    def handle(self):
        with suppress(OSError), socket.create_connection(self.server.target) as gateway:
            self.server.sockets += [self.request, gateway]
            requests = threading.Thread(target=self.pass_requests, args=[gateway], daemon=True)
            requests.start()
            try:
                self.pass_responses(gateway, requests)
            finally:
                self.request.shutdown(socket.SHUT_RD)  # wakes the other thread, and sends nothing
                requests.join()
                self.request.close()

    def pass_requests(self, gateway):
        with suppress(OSError):
            while data := self.request.recv(65536):
                line = data.partition(b" HTTP/")[0]
                if line == b"POST /v1/runs" or (line.startswith(b"GET") and b"/events" in line):
                    with self.server.news:
                        self.server.streams.append(line.decode())
                        self.server.news.notify_all()
                    self.fault = self.server.faults.popleft() if self.server.faults else None
                gateway.sendall(data)
        _hang_up(gateway)

    def pass_responses(self, gateway, requests):
        passed = 0
        while data := gateway.recv(65536):
            fault = self.fault
            if fault and fault.how == "end":
                self.request.sendall(data)
                passed += len(data)
                if passed >= fault.after and data.endswith(b"\n\r\n"):
                    return self.request.sendall(b"0\r\n\r\n")
            elif fault and passed + len(data) > fault.after:
                self.request.sendall(data[: fault.after - passed])
                return self.spoil(fault.how, requests)
            else:
                self.request.sendall(data)
                passed += len(data) if fault else 0
        return None

    def spoil(self, how, requests):
        if how == "stall":
            requests.join()
        elif how == "reset":
            self.request.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        elif how == "502":
            head = b"HTTP/1.1 502 Bad Gateway\r\nconnection: close\r\ncontent-length: 6\r\n\r\n"
            self.request.sendall(head + b"<html>")


def _hang_up(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
