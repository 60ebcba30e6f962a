"""Websocket clients, for tests that are not asynchronous themselves."""

import asyncio
import json

import aiohttp


class Socket:
    """It reads only when it is asked to, apart from what the library's buffer takes."""

    def __init__(self, server, path, token=None):
        self._runner = asyncio.Runner()
        self._url = f"http://127.0.0.1:{server.port}/api/v2{path}"
        self._headers = {"Authorization": f"Bearer {token or server.token}"}

    def __enter__(self):
        async def connect():
            self._session = aiohttp.ClientSession(headers=self._headers)
            self._socket = await self._session.ws_connect(self._url)

        try:
            self._runner.run(connect())
        except aiohttp.ClientError:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._runner.run(self._session.close())
        self._runner.close()

    def read(self):
        """The next message, or the close code."""
        return self.read_until(lambda _: True)[0]

    def read_until(self, is_last):
        """Up to the message that `is_last` holds for, or else up to the close code."""

        async def read():
            messages = []
            while (message := await self._socket.receive(60)).type is aiohttp.WSMsgType.TEXT:
                messages.append(json.loads(message.data))
                if is_last(messages[-1]):
                    return messages
            self.close_reason = message.extra
            return [*messages, self._socket.close_code]

        return self._runner.run(read())

    def read_all(self):
        return self.read_until(lambda _: False)
