"""The floor under any server: it discards the body, and answers as many bytes as the query says."""

import asyncio
import sys

import httptools
import uvloop


class Bare(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self.parser = transport, httptools.HttpRequestParser(self)

    def data_received(self, data):
        self.parser.feed_data(data)

    def on_url(self, url):
        self.size = int(url.partition(b"?")[2] or 0)

    def on_message_complete(self):
        head = b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n" % self.size
        self.transport.write(head + b" " * self.size)


async def main():
    server = await asyncio.get_running_loop().create_server(Bare, "127.0.0.1", int(sys.argv[2]))
    await server.serve_forever()


uvloop.run(main())
