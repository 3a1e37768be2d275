import asyncio
import contextlib
import signal

import pytest

import weir


def test_one_client_serves_several_event_loops(async_limiter):
    answers = [asyncio.run(async_limiter.acquire("two", "k")) for _ in range(3)]
    assert [answer.allowed for answer in answers] == [True, True, False]


def test_a_stream_cancelled_again_and_again_is_settled(async_limiter):
    async def main():
        halfway = asyncio.Event()

        async def stream():
            async with async_limiter.admit("chat", "k", reserve={"tokens": 500}) as grant:
                grant.add_used("tokens", 7)
                halfway.set()
                await asyncio.sleep(3600)

        task = asyncio.create_task(stream())
        await halfway.wait()
        while task.cancel():
            await asyncio.sleep(0)
        while (limits := await async_limiter.inspect("chat", "k"))[1].remaining == 0:
            await asyncio.sleep(0.01)
        return limits[0].remaining

    assert asyncio.run(asyncio.wait_for(main(), 30)) == 993


def test_a_grant_that_comes_after_a_cancellation_is_freed(node, async_limiter):
    async def main():
        await async_limiter.inspect("counted", "k")
        node.send_signal(signal.SIGSTOP)
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(
                async_limiter.admit("counted", "k", reserve={"tokens": 500}), 0.2
            )
        node.send_signal(signal.SIGCONT)
        while (limits := await async_limiter.inspect("counted", "k"))[2].remaining == 9:
            await asyncio.sleep(0.01)
        while limits[1].remaining == 0:
            limits = await async_limiter.inspect("counted", "k")
        return limits[0].remaining

    assert asyncio.run(asyncio.wait_for(main(), 30)) == 1000


def test_a_grant_can_be_awaited_and_entered_later(async_limiter, remaining):
    async def main():
        grant = await async_limiter.admit("brief", "k")
        with pytest.raises(weir.RateLimited):
            await async_limiter.admit("brief", "k")
        await asyncio.sleep(2.05)
        async with grant:
            await asyncio.sleep(1.2)
            assert grant.held and remaining("brief") == [0]

    asyncio.run(main())
    assert remaining("brief") == [1]


def test_the_decorator_limits_coroutines_and_generators(async_limiter, remaining):
    @async_limiter.limit(limit=1, window=60, algorithm="token_bucket", burst=3, key="key")
    async def once(key):
        return key

    @async_limiter.limit(policy="brief", key="key")
    async def count(key):
        for number in range(10):
            yield number

    async def main():
        results = await asyncio.gather(*(once("k") for _ in range(9)), return_exceptions=True)
        assert results.count("k") == 3
        assert sum(isinstance(result, weir.RateLimited) for result in results) == 6
        async with contextlib.aclosing(count("k")) as numbers:
            assert (await anext(numbers), remaining("brief")) == (0, [0])
        assert remaining("brief") == [1]

    asyncio.run(main())


def test_each_decorator_refuses_the_other_kind_of_function():
    async def later(key):
        return key

    with pytest.raises(TypeError, match="AsyncLimiter"):
        weir.Limiter().limit(policy="two", key="key")(later)
    with pytest.raises(TypeError, match="async def"):
        weir.AsyncLimiter().limit(policy="two", key="key")(lambda key: key)
