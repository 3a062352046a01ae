"""Connections to Redis. Concurrent calls are pipelined into one round trip and one fsync."""

import asyncio
import contextlib
import hashlib
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sandbin._errors import SettingError, needs_extra
from sandbin.http.messages import HttpError
from sandbin.service.refusal import Refusal

with needs_extra("cluster", "A cluster"):
    from redis import RedisError, ResponseError
    from redis.asyncio import ConnectionPool
    from redis.exceptions import MasterDownError, NoScriptError, ReadOnlyError

_log = logging.getLogger("sandbin")

PREFIX = "sandbin:v1:"
_SCRIPT = "".join(
    path.read_text() for path in sorted(Path(__file__).with_name("lua").glob("*.lua"))
)
# A full Redis refuses only new work. All else must go on, since that is what frees its memory.
_NEW_WORK = ("submit", "ask")
_SCRIPTS = {True: _SCRIPT, False: f"#!lua flags=allow-oom\n{_SCRIPT}"}
_SHAS = {
    is_new: hashlib.sha1(script.encode(), usedforsecurity=False).hexdigest()
    for is_new, script in _SCRIPTS.items()
}
_TIMEOUT_S = 5
PAUSE_S = 0.1

Argument = str | bytes | int


class Unavailable(Refusal, HttpError):
    """The cluster cannot be used now. Routes that catch Refusal handle it; others answer 503."""

    def __init__(self, why: str) -> None:
        HttpError.__init__(self, 503, why, [("Retry-After", "1")])
        self.verdict, self.retry_after_ms, self.args = "unavailable", 1000, (why,)


def _connection(url: str) -> Any:
    try:
        pool: Any = ConnectionPool.from_url(
            url, protocol=2, socket_timeout=None, socket_keepalive=True
        )
        return pool.make_connection()
    except (ValueError, TypeError, RedisError):  # whose message may quote the password
        raise SettingError("redis must be a redis://, rediss:// or unix:// URL") from None


def _unreachable(error: Exception) -> Unavailable:
    return Unavailable(f"Redis is unavailable: {str(error) or 'it did not answer in time'}")


class RedisLink:
    def __init__(self, url: str) -> None:
        self._connection = _connection(url)
        self._unsent: list[tuple[tuple[Argument, ...], asyncio.Future[Any]]] = []
        self._sending: asyncio.Task[None] | None = None

    def command(self, *words: Argument) -> asyncio.Future[Any]:
        """Queues a command, and returns a future of its reply.

        If the future raises Unavailable, the command may or may not have been executed.
        """
        answer = asyncio.get_running_loop().create_future()
        encoded = (w.encode(errors="backslashreplace") if type(w) is str else w for w in words)
        self._unsent.append((tuple(encoded), answer))
        self._sending = self._sending or asyncio.create_task(self._send_all())
        return answer

    def call(self, operation: str, *arguments: Argument) -> asyncio.Future[Any]:
        return self.command("EVALSHA", _SHAS[operation in _NEW_WORK], 0, operation, *arguments)

    async def call_with_retry(self, operation: str, *arguments: Argument) -> Any:
        while True:
            with contextlib.suppress(Unavailable):
                return await self.call(operation, *arguments)
            await asyncio.sleep(PAUSE_S)

    async def _send_all(self) -> None:
        while self._unsent:
            batch, self._unsent = self._unsent, []
            try:
                async with asyncio.timeout(_TIMEOUT_S) as patience:
                    await self._exchange(batch, patience)
            except Exception as error:
                if not isinstance(error, RedisError | OSError):
                    _log.exception("a call to Redis failed inside sandbin")
                with contextlib.suppress(RedisError, OSError):
                    await self._connection.disconnect(nowait=True)
                # Fail the queued calls too, or each would wait for its own timeout.
                for _, answer in (*batch, *self._unsent):
                    if not answer.done():
                        answer.set_exception(_unreachable(error))
                self._unsent = []
        self._sending = None

    async def _exchange(
        self,
        batch: list[tuple[tuple[Argument, ...], asyncio.Future[Any]]],
        patience: asyncio.Timeout,
    ) -> None:
        connection = self._connection
        if not connection.is_connected:
            for script in _SCRIPTS.values():
                await connection.send_command("SCRIPT", "LOAD", script)
                await connection.read_response()
        await connection.send_packed_command(connection.pack_commands([w for w, _ in batch]), False)
        for _, answer in batch:
            try:
                reply = await connection.read_response()
            except (NoScriptError, ReadOnlyError, MasterDownError):
                raise  # so that it connects again, perhaps to a new primary
            except ResponseError as error:  # such as a full Redis
                if not answer.done():
                    answer.set_exception(_unreachable(error))
            else:
                if not answer.done():
                    answer.set_result(reply)
            if batch[1:]:
                patience.reschedule(asyncio.get_running_loop().time() + _TIMEOUT_S)

    async def close(self) -> None:
        if self._sending:
            self._sending.cancel()
        with contextlib.suppress(RedisError, OSError):
            await self._connection.disconnect(nowait=True)


async def listen(
    url: str, node: str, on_message: Callable[[bytes], None], on_joined: Callable[[], None]
) -> None:
    """Subscribes to this node's channel, and reconnects whenever the connection fails.

    Messages only reduce latency. After a reconnection, `on_joined` fetches what was missed.
    """
    connection = _connection(url)
    while True:
        try:
            async with asyncio.timeout(_TIMEOUT_S) as patience:
                await connection.send_command("SUBSCRIBE", f"{PREFIX}to:{node}")
                await connection.read_response()
                on_joined()
                while True:
                    message = (await connection.read_response())[2]
                    if message == b"B":  # the node's own heartbeat: the connection is alive
                        patience.reschedule(asyncio.get_running_loop().time() + _TIMEOUT_S)
                    else:
                        on_message(message)
        except (RedisError, OSError):
            await asyncio.sleep(PAUSE_S)
        except Exception:
            _log.exception("a message from Redis could not be handled")
        finally:
            with contextlib.suppress(RedisError, OSError):
                await connection.disconnect(nowait=True)
