"""Prints the Python client's rows of the clients table, for the node at the given address."""

import asyncio
import contextlib
import random
import sys
import time
from collections.abc import Awaitable, Callable, Iterator

import weir

SECONDS = 3


def keys() -> Iterator[str]:
    end = time.monotonic() + SECONDS
    while time.monotonic() < end:
        yield str(random.randrange(100_000))


def who(key: str) -> dict[str, str]:
    return {"tenant": key[-3:], "user": key}


def report(name: str, callers: int, counts: list[int]) -> None:
    rates = " | ".join(f"{round(count / SECONDS, -2):,.0f}" for count in counts)
    print(f"| {name} | {callers} | {rates} |")


def one_thread(limiter: weir.Limiter) -> None:
    def call(key: str) -> None:
        limiter.acquire("ai-chat", key)

    def turn(key: str) -> None:
        with limiter.admit("assistant", key, attributes=who(key), reserve={"tokens": 400}) as grant:
            grant.add_used("tokens", 200)

    report("Python", 1, [len(list(map(work, keys()))) for work in (call, turn)])


async def coroutines(limiter: weir.AsyncLimiter, callers: int) -> None:
    async def call(key: str) -> None:
        await limiter.acquire("ai-chat", key)

    async def turn(key: str) -> None:
        admission = limiter.admit("assistant", key, attributes=who(key), reserve={"tokens": 400})
        with contextlib.suppress(weir.RateLimited):
            async with admission as grant:
                grant.add_used("tokens", 200)

    async def count(work: Callable[[str], Awaitable[None]]) -> int:
        calls = 0
        for key in keys():
            await work(key)
            calls += 1
        return calls

    counts = [sum(await asyncio.gather(*map(count, [work] * callers))) for work in (call, turn)]
    report("Python, asyncio", callers, counts)


one_thread(weir.Limiter(sys.argv[1]))
asyncio.run(coroutines(weir.AsyncLimiter(sys.argv[1]), callers=64))
