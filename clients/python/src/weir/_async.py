"""The client for asyncio."""

import asyncio
import contextlib
import functools
import inspect
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Coroutine,
    Generator,
    Mapping,
)
from typing import Any, cast

import grpc
from typing_extensions import Self, Unpack

from weir import _calls
from weir._calls import Answer, Call, Details, Scope, Settings
from weir._decorator import Describer, Function, Rule
from weir._errors import RateLimited, WeirError
from weir._grant import Ledger
from weir.v1.limiter_pb2 import AcquireResponse, LimitStatus, RenewResponse

# The event loop keeps only weak references to its tasks.
_tasks: set[asyncio.Task[Any]] = set()


class AsyncLimiter(Settings):
    """A client for coroutines. It may be made before the event loop runs."""

    async def acquire(
        self, policy: str, key: str = "", **details: Unpack[Details]
    ) -> AcquireResponse:
        """Asks for admission. It is sent again after a failure only if it has a `request_id`."""
        return await self._call(_calls.acquire(policy, key, details))

    def admit(self, policy: str, key: str = "", **details: Unpack[Details]) -> "AsyncGrant":
        """For `async with`, which raises `RateLimited` or else renews and settles the grant.

        Await it first to be admitted now and enter it later, as a streamed response must.
        """
        return AsyncGrant(self, policy, key, details)

    async def settle(self, grant: str, units: Mapping[str, int] | None = None) -> bool:
        """Ends a grant, and says whether that changed anything."""
        return (await self._call(_calls.settle(grant, units))).applied

    async def renew(self, grant: str) -> RenewResponse:
        """Restarts a grant's leases."""
        return await self._call(_calls.renew(grant))

    async def inspect(
        self, policy: str, key: str = "", **scope: Unpack[Scope]
    ) -> list[LimitStatus]:
        """Reads usage."""
        return list((await self._call(_calls.inspect(policy, key, scope))).limits)

    def limit(self, **rule: Unpack[Rule]) -> Callable[[Function], Function]:
        """A decorator that admits each call of an `async def`, or raises `RateLimited`."""

        def decorate(function: Function) -> Function:
            is_generator = inspect.isasyncgenfunction(function)
            if not is_generator and not inspect.iscoroutinefunction(function):
                raise TypeError("this needs an `async def`; for a plain one use weir.Limiter")
            describe = Describer(function, rule)

            async def call(*args: Any, **kwargs: Any) -> Any:
                async with AsyncGrant(self, *describe(*args, **kwargs)):
                    return await function(*args, **kwargs)

            async def generate(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
                async with (
                    AsyncGrant(self, *describe(*args, **kwargs)),
                    contextlib.aclosing(function(*args, **kwargs)) as items,
                ):
                    async for item in items:
                        yield item

            wrapper: Callable[..., Any] = generate if is_generator else call
            return cast(Function, functools.wraps(function)(wrapper))

        return decorate

    async def close(self) -> None:
        if channel := self._channels.pop(asyncio.get_running_loop(), None):
            await channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _call(self, call: Call[Answer]) -> Answer:
        deadline, loop = self._deadline(call), asyncio.get_running_loop()
        # A channel belongs to one event loop, and goes with it.
        if loop not in self._channels:
            for ended in [other for other in list(self._channels) if other.is_closed()]:
                self._channels.pop(ended, None)
        while True:
            try:
                return cast(Answer, await self._send(grpc.aio, loop, call, deadline))
            except grpc.RpcError as error:
                await asyncio.sleep(call.pause_after(error, deadline))


class AsyncGrant(Ledger):
    """An admitted call. Inside `async with` its slots are renewed; on any way out it is settled."""

    def __init__(self, limiter: AsyncLimiter, policy: str, key: str, details: Details) -> None:
        self._limiter = limiter
        self._request = (policy, key, details)
        self._renewals: asyncio.Task[None] | None = None

    def __await__(self) -> Generator[Any, None, Self]:
        return self._admit().__await__()

    async def __aenter__(self) -> Self:
        await self._admit()
        if self._lease:
            self._renewals = _spawn(self._renew())
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._renewals:
            self._renewals.cancel()
        if self.response.grant:
            # A cancelled stream may be cancelled again at every await.
            await asyncio.shield(_spawn(self._settle()))

    async def _admit(self) -> Self:
        if not hasattr(self, "response"):
            policy, key, details = self._request
            asking = _spawn(self._limiter.acquire(policy, key, **details))
            try:
                self._open(await asyncio.shield(asking), details.get("reserve", {}))
            except asyncio.CancelledError:
                _spawn(self._give_back(asking))
                raise
        return self

    async def _give_back(self, asking: Awaitable[AcquireResponse]) -> None:
        """Frees a grant whose caller was cancelled before it came, unless a retry may claim it."""
        details = self._request[2]
        with contextlib.suppress(WeirError, RateLimited):
            self._open(await asking, details.get("reserve", {}))
            if self.response.grant and not details.get("request_id"):
                self._used = dict.fromkeys(self._reserved, 0)
                await self._settle()

    async def _renew(self) -> None:
        while self.held:
            await asyncio.sleep(self._pause)
            try:
                self._note_renewal(await self._limiter.renew(self.response.grant))
            except WeirError as error:
                self._note_renewal(error)

    async def _settle(self, after_seconds: float = 0) -> None:
        await asyncio.sleep(after_seconds)
        try:
            await self._limiter.settle(self.response.grant, self._used)
        except WeirError as error:
            if self._may_settle_again(error):
                _spawn(self._settle(after_seconds=1))


def _spawn(work: Coroutine[Any, Any, Answer]) -> asyncio.Task[Answer]:
    task = asyncio.create_task(work)
    _tasks.add(task)
    task.add_done_callback(_tasks.discard)
    return task
