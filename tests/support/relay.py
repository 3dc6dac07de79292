"""A store's address that can be moved to another server, as a DNS name or a virtual IP is."""

import asyncio
from contextlib import suppress


class Relay:
    """New connections go to the port `target`. While `mute`, answers are lost."""

    def __init__(self, target):
        self.target = target
        self.mute = False
        self._writers = []

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    async def __aexit__(self, *error):
        self._server.close()
        for writer in self._writers:
            writer.close()

    async def _serve(self, reader, writer):
        answers, requests = await asyncio.open_connection("127.0.0.1", self.target)
        self._writers += [writer, requests]
        await asyncio.gather(self._pass(reader, requests), self._pass(answers, writer, True))

    async def _pass(self, reader, writer, is_answer=False):
        with suppress(OSError):
            while (data := await reader.read(65536)) and not (is_answer and self.mute):
                writer.write(data)
        writer.close()
