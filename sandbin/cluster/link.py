"""Connections to Redis. Concurrent calls are pipelined into one round trip and one fsync."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from sandbin._errors import SettingError, needs_extra
from sandbin.cluster.scripts import DIGESTS, SCRIPTS
from sandbin.http.messages import HttpError
from sandbin.service.refusal import Refusal

with needs_extra("cluster", "A cluster"):
    from redis import RedisError, ResponseError
    from redis.asyncio import ConnectionPool
    from redis.exceptions import MasterDownError, NoScriptError, ReadOnlyError

_log = logging.getLogger("sandbin")

PREFIX = "sandbin:v1:"
_MOST_WORDS = 1000  # of calls that are joined; a script takes no more than 8,000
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


def _encoded(words: Sequence[Argument]) -> list[Argument]:
    return [w.encode(errors="backslashreplace") if type(w) is str else w for w in words]


class _Command(NamedTuple):
    words: list[Argument]
    answers: list[asyncio.Future[Any]]
    joins: str | None = None  # the operation whose calls share this command, and its reply

    def resolve(self, reply: Any) -> None:
        for answer, part in zip(self.answers, reply if self.joins else [reply], strict=True):
            if not answer.done():
                answer.set_result(part)

    def fail(self, error: Exception) -> None:
        for answer in self.answers:
            if not answer.done():
                answer.set_exception(_unreachable(error))


class RedisLink:
    """One connection. Commands reach Redis in the order in which they were queued."""

    def __init__(self, url: str) -> None:
        self._connection = _connection(url)
        self._unsent: list[_Command] = []
        self._sending: asyncio.Task[None] | None = None
        self._is_due = False
        self._timer: asyncio.TimerHandle | None = None

    def command(self, *words: Argument) -> asyncio.Future[Any]:
        """Queues a command, and returns a future of its reply.

        If the future raises Unavailable, the command may or may not have been executed.
        """
        answer = asyncio.get_running_loop().create_future()
        self._unsent.append(_Command(_encoded(words), [answer]))
        self._send_soon()
        return answer

    def call(self, operation: str, *arguments: Argument) -> asyncio.Future[Any]:
        return self.command("EVALSHA", DIGESTS[operation], 0, operation, *arguments)

    def call_together(
        self, operation: str, arguments: Sequence[Argument], enough: int, hold_s: float
    ) -> asyncio.Future[Any]:
        """Calls an operation that takes many callers' arguments in a row, and answers each.

        The call is sent once `enough` callers share it, after `hold_s`, or with any other command.
        """
        loop, last = asyncio.get_running_loop(), self._unsent[-1] if self._unsent else None
        if not last or last.joins != operation or len(last.words) + len(arguments) > _MOST_WORDS:
            last = _Command(_encoded(["EVALSHA", DIGESTS[operation], 0, operation]), [], operation)
            self._unsent.append(last)
        last.words.extend(_encoded(arguments))
        last.answers.append(answer := loop.create_future())
        if len(last.answers) >= enough or len(self._unsent) > 1:
            self._send_soon()
        elif not self._timer:
            self._timer = loop.call_later(hold_s, self._send_soon)
        return answer

    async def call_with_retry(self, operation: str, *arguments: Argument) -> Any:
        while True:
            with contextlib.suppress(Unavailable):
                return await self.call(operation, *arguments)
            await asyncio.sleep(PAUSE_S)

    def _send_soon(self) -> None:
        self._is_due = True
        self._sending = self._sending or asyncio.create_task(self._send_all())

    def _take_unsent(self) -> list[_Command]:
        if self._timer:
            self._timer.cancel()
        taken, self._unsent, self._timer, self._is_due = self._unsent, [], None, False
        return taken

    async def _send_all(self) -> None:
        while self._is_due:
            batch = self._take_unsent()
            try:
                async with asyncio.timeout(_TIMEOUT_S) as patience:
                    await self._exchange(batch, patience)
            except Exception as error:
                if not isinstance(error, RedisError | OSError):
                    _log.exception("a call to Redis failed inside sandbin")
                with contextlib.suppress(RedisError, OSError):
                    await self._connection.disconnect(nowait=True)
                # Fail the queued calls too, or each would wait for its own timeout.
                for command in (*batch, *self._take_unsent()):
                    command.fail(error)
        self._sending = None

    async def _exchange(self, batch: list[_Command], patience: asyncio.Timeout) -> None:
        connection = self._connection
        if not connection.is_connected:
            loads = [("SCRIPT", "LOAD", script) for script in set(SCRIPTS.values())]
            await connection.send_packed_command(connection.pack_commands(loads))
            for _ in loads:
                await connection.read_response()
        packed = connection.pack_commands([command.words for command in batch])
        await connection.send_packed_command(packed, False)
        for command in batch:
            try:
                reply = await connection.read_response()
            except (NoScriptError, ReadOnlyError, MasterDownError):
                raise  # so that it connects again, perhaps to a new primary
            except ResponseError as error:  # such as a full Redis
                command.fail(error)
            else:
                command.resolve(reply)
            if batch[1:]:
                patience.reschedule(asyncio.get_running_loop().time() + _TIMEOUT_S)

    async def close(self) -> None:
        if self._timer:
            self._timer.cancel()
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
