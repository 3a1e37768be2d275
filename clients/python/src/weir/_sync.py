"""The client for threads."""

import functools
import inspect
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, cast

import grpc
from typing_extensions import Self, Unpack

from weir import _calls
from weir._calls import Answer, Call, Details, Scope, Settings
from weir._decorator import Describer, Function, Rule
from weir._errors import WeirError
from weir._grant import Ledger
from weir.v1.limiter_pb2 import AcquireResponse, LimitStatus, RenewResponse


class Limiter(Settings):
    """A client that threads can share."""

    def acquire(self, policy: str, key: str = "", **details: Unpack[Details]) -> AcquireResponse:
        """Asks for admission. It is sent again after a failure only if it has a `request_id`."""
        return self._call(_calls.acquire(policy, key, details))

    def admit(self, policy: str, key: str = "", **details: Unpack[Details]) -> "Grant":
        """Raises `RateLimited`, or returns a context manager that renews and settles the grant."""
        return Grant(self, self.acquire(policy, key, **details), details.get("reserve", {}))

    def settle(self, grant: str, units: Mapping[str, int] | None = None) -> bool:
        """Ends a grant, and says whether that changed anything."""
        return self._call(_calls.settle(grant, units)).applied

    def renew(self, grant: str) -> RenewResponse:
        """Restarts a grant's leases."""
        return self._call(_calls.renew(grant))

    def inspect(self, policy: str, key: str = "", **scope: Unpack[Scope]) -> list[LimitStatus]:
        """Reads usage."""
        return list(self._call(_calls.inspect(policy, key, scope)).limits)

    def limit(self, **rule: Unpack[Rule]) -> Callable[[Function], Function]:
        """A decorator that admits each call of a function or generator, or raises `RateLimited`."""

        def decorate(function: Function) -> Function:
            if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
                raise TypeError("this would block the event loop; use weir.AsyncLimiter")
            describe = Describer(function, rule)

            def call(*args: Any, **kwargs: Any) -> Any:
                policy, key, details = describe(*args, **kwargs)
                with self.admit(policy, key, **details):
                    return function(*args, **kwargs)

            def generate(*args: Any, **kwargs: Any) -> Iterator[Any]:
                policy, key, details = describe(*args, **kwargs)
                with self.admit(policy, key, **details):
                    yield from function(*args, **kwargs)

            wrapper = generate if inspect.isgeneratorfunction(function) else call
            return cast(Function, functools.wraps(function)(wrapper))

        return decorate

    def close(self) -> None:
        if channel := self._channels.pop(os.getpid(), None):
            channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _call(self, call: Call[Answer]) -> Answer:
        deadline = self._deadline(call)
        while True:
            try:
                # A channel does not survive a fork.
                return cast(Answer, self._send(grpc, os.getpid(), call, deadline))
            except grpc.RpcError as error:
                time.sleep(call.pause_after(error, deadline))


class Grant(Ledger):
    """An admitted call. Inside `with` its slots are renewed; on any way out it is settled."""

    def __init__(
        self, limiter: Limiter, response: AcquireResponse, reserved: Mapping[str, int]
    ) -> None:
        self._open(response, reserved)
        self._limiter = limiter
        self._ended = threading.Event()

    def __enter__(self) -> Self:
        if self._lease:
            threading.Thread(target=self._renew, name="weir-renew", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        if self.response.grant:
            self._settle()

    def _renew(self) -> None:
        while self.held and not self._ended.wait(self._pause):
            outcome: RenewResponse | WeirError
            try:
                outcome = self._limiter.renew(self.response.grant)
            except WeirError as error:
                outcome = error
            if not self._ended.is_set():
                self._note_renewal(outcome)

    def _settle(self) -> None:
        try:
            self._limiter.settle(self.response.grant, self._used)
        except WeirError as error:
            if self._may_settle_again(error):
                retry = threading.Timer(1, self._settle)
                retry.daemon = True
                retry.start()
