"""What is sent, and when it may be sent again: all that does not depend on how one waits."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, Generic, TypedDict, TypeVar

import grpc
from google.protobuf.duration_pb2 import Duration
from google.protobuf.message import Message

from weir._errors import WeirError
from weir.v1 import limiter_pb2 as pb

Answer = TypeVar("Answer")
Seconds = float | timedelta

CHANNEL_OPTIONS = [
    # gRPC's own pauses grow to two minutes, which would outlast any restart.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.keepalive_time_ms", 10_000),
]
_PAUSES = (0.0, 0.05, 0.2, 1.0)

# Every message is true by default, so `if limiter.acquire(...)` would admit a denied call.
pb.AcquireResponse.__bool__ = lambda self: self.allowed  # type: ignore[attr-defined]


class Details(TypedDict, total=False):
    """The optional parts of an Acquire, as limiter.proto describes them."""

    cost: int
    attributes: Mapping[str, str]
    units: Mapping[str, int]
    reserve: Mapping[str, int]
    """Units whose amounts are estimates, to be corrected when the grant is settled."""
    request_id: str
    max_wait: Seconds
    limits: Sequence[pb.Limit]


class Scope(TypedDict, total=False):
    """The optional parts of an Inspect."""

    attributes: Mapping[str, str]
    limits: Sequence[pb.Limit]
    names: Sequence[str]


@dataclass
class Call(Generic[Answer]):
    method: str
    request: Message
    parse: Callable[[bytes], Answer]
    is_repeatable: bool = True
    extra_seconds: float = 0.0
    pauses: list[float] = field(default_factory=lambda: list(_PAUSES))

    def pause_after(self, error: Any, deadline: float) -> float:
        """How long to wait before another attempt; raises if there must be none."""
        may_repeat = self.is_repeatable and error.code() == grpc.StatusCode.UNAVAILABLE
        if may_repeat and self.pauses and time.monotonic() + self.pauses[0] < deadline:
            return self.pauses.pop(0)
        raise WeirError(error.code(), error.details() or "") from None


def duration(seconds: Seconds) -> Duration:
    result = Duration()
    result.FromTimedelta(seconds if isinstance(seconds, timedelta) else timedelta(seconds=seconds))
    return result


def acquire(policy: str, key: str, details: Details) -> Call[pb.AcquireResponse]:
    fields: dict[str, Any] = dict(details)
    for name, value in {"key": key, **fields.get("attributes", {})}.items():
        if not isinstance(value, str):
            raise TypeError(f"{name!r} must be a str, not {type(value).__name__}")
    if not isinstance(fields.get("reserve", {}), Mapping):
        raise TypeError('reserve= takes the estimates, such as {"tokens": 1200}')
    if "reserve" in fields:
        fields.update(units={**fields.get("units", {}), **fields["reserve"]}, reserve=True)
    if "max_wait" in fields:
        fields["max_wait"] = duration(fields["max_wait"])
    request = pb.AcquireRequest(policy=policy, key=key, **fields)
    is_repeatable, max_wait = bool(request.request_id), request.max_wait.ToNanoseconds() / 1e9
    return Call("Acquire", request, pb.AcquireResponse.FromString, is_repeatable, max_wait)


def settle(grant: str, units: Mapping[str, int] | None) -> Call[pb.SettleResponse]:
    return Call("Settle", pb.SettleRequest(grant=grant, units=units), pb.SettleResponse.FromString)


def renew(grant: str) -> Call[pb.RenewResponse]:
    return Call("Renew", pb.RenewRequest(grant=grant), pb.RenewResponse.FromString)


def inspect(policy: str, key: str, scope: Scope) -> Call[pb.InspectResponse]:
    request = pb.InspectRequest(policy=policy, key=key, **scope)
    return Call("Inspect", request, pb.InspectResponse.FromString)


class Settings:
    def __init__(
        self,
        server: str = "127.0.0.1:50051",
        *,
        token: str | None = None,
        credentials: grpc.ChannelCredentials | None = None,
        timeout: float = 5.0,
    ) -> None:
        """Connects to `server` on first use, over TLS if there are `credentials`.

        `timeout` is each call's deadline in seconds, retries included. A request's `max_wait` is
        added to it.
        """
        self._server = server
        self._credentials = credentials
        self._timeout = timeout
        self._metadata = (("authorization", f"Bearer {token.strip()}"),) if token else ()
        self._channels: dict[Any, Any] = {}

    def _send(self, api: Any, owner: object, call: Call[Answer], deadline: float) -> Any:
        """Starts an attempt through `api`, which is `grpc` or `grpc.aio`, on `owner`'s channel."""
        if owner not in self._channels:
            self._channels[owner] = (
                api.secure_channel(self._server, self._credentials, CHANNEL_OPTIONS)
                if self._credentials
                else api.insecure_channel(self._server, CHANNEL_OPTIONS)
            )
        method = self._channels[owner].unary_unary(
            f"/weir.v1.Limiter/{call.method}", type(call.request).SerializeToString, call.parse
        )
        return method(call.request, timeout=deadline - time.monotonic(), metadata=self._metadata)

    def _deadline(self, call: Call[Answer]) -> float:
        return time.monotonic() + self._timeout + max(call.extra_seconds, 0.0)
