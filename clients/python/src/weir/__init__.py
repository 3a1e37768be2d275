"""A client for the Weir rate limiter."""

from weir._async import AsyncGrant, AsyncLimiter
from weir._errors import RateLimited, WeirError
from weir._sync import Grant, Limiter
from weir.v1.limiter_pb2 import AcquireResponse, Limit, LimitStatus

__all__ = [
    "AcquireResponse",
    "AsyncGrant",
    "AsyncLimiter",
    "Grant",
    "Limit",
    "LimitStatus",
    "Limiter",
    "RateLimited",
    "WeirError",
]
