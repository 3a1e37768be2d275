"""What a grant keeps track of, for threads and for asyncio alike."""

import logging
import time
from collections.abc import Mapping

import grpc

from weir._errors import RateLimited, WeirError
from weir.v1.limiter_pb2 import AcquireResponse, RenewResponse

_log = logging.getLogger("weir")
_SETTLE_FOR_SECONDS = 60
_PASSING = (
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.DEADLINE_EXCEEDED,
    grpc.StatusCode.RESOURCE_EXHAUSTED,
)


class Ledger:
    response: AcquireResponse
    """The answer that admitted the call."""
    held = True
    """False once a lease has ended unrenewed, so that another call may have its slot."""

    def _open(self, response: AcquireResponse, reserved: Mapping[str, int]) -> None:
        if not response.allowed:
            raise RateLimited(response)
        self.response = response
        self._reserved = reserved
        self._used: dict[str, int] = {}
        self._settle_by: float | None = None
        self._start_lease(response.lease.ToNanoseconds() / 1e9)

    def add_used(self, unit: str, amount: int) -> None:
        """Adds to what a reserved unit is settled at.

        The first report replaces the estimate, so reporting 0 refunds all of it. A unit that is
        never reported stays charged at its estimate.
        """
        if unit not in self._reserved:
            raise ValueError(f"{unit!r} was not reserved; these were: {sorted(self._reserved)}")
        if not isinstance(amount, int) or not 0 <= self._used.get(unit, 0) + amount <= 10**12:
            raise ValueError(f"{unit!r} must add up to a whole number from 0 to 10**12")
        self._used[unit] = self._used.get(unit, 0) + amount

    def _start_lease(self, seconds: float) -> None:
        self._lease = seconds
        self._lease_ends = time.monotonic() + seconds
        self._renew_at = time.monotonic() + seconds / 3

    @property
    def _pause(self) -> float:
        return max(self._renew_at - time.monotonic(), 0.0)

    def _note_renewal(self, outcome: RenewResponse | WeirError) -> None:
        if isinstance(outcome, WeirError) and time.monotonic() < self._lease_ends:
            self._renew_at = time.monotonic() + self._lease / 10
        elif isinstance(outcome, RenewResponse) and outcome.held:
            self._start_lease(outcome.lease.ToNanoseconds() / 1e9)
        else:
            self.held = False
            _log.warning("a grant's lease ended before it could be renewed")

    def _may_settle_again(self, error: WeirError) -> bool:
        _log.warning("a grant could not be settled: %s", error)
        self._settle_by = self._settle_by or time.monotonic() + _SETTLE_FOR_SECONDS
        return error.code in _PASSING and time.monotonic() < self._settle_by
