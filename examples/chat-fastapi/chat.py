"""A streaming chat service, limited through Weir. Its model is a stand-in that echoes the prompt.

weir --embedded --config examples/policies/assistant.toml
pip install ./clients/python fastapi uvicorn
uvicorn --app-dir examples/chat-fastapi chat:app
curl -N 127.0.0.1:8000/chat -H 'x-session-id: s1' -d 'say this back to me'
"""

import asyncio
import logging
import os
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import FastAPI, Header, HTTPException, Request
from fastapi.responses import StreamingResponse

import weir

MAX_TOKENS = 1000

app = FastAPI()
limiter = weir.AsyncLimiter(os.environ.get("WEIR_SERVER", "127.0.0.1:50051"))


async def stand_in_model(prompt: str) -> AsyncIterator[str]:
    for word in prompt.split()[:MAX_TOKENS]:
        await asyncio.sleep(0.05)
        yield word + " "


@app.post("/chat")
async def chat(
    request: Request, x_session_id: Annotated[str, Header(min_length=1, max_length=200)]
) -> StreamingResponse:
    prompt = (await request.body()).decode(errors="replace")
    # A real service takes these from its login, never from the caller's word.
    who = {"tenant": "demo", "user": x_session_id}
    try:
        grant = await limiter.admit(
            "assistant", x_session_id, attributes=who, reserve={"tokens": MAX_TOKENS}
        )
    except weir.RateLimited as denial:
        raise HTTPException(429, str(denial), denial.headers) from None
    except weir.WeirError as error:
        logging.warning("Weir gave no decision: %s", error)
        raise HTTPException(503, "the rate limiter is unavailable") from None

    async def reply() -> AsyncIterator[str]:
        async with grant:
            grant.add_used("tokens", 0)
            async for token in stand_in_model(prompt):
                grant.add_used("tokens", 1)
                yield token

    return StreamingResponse(reply(), media_type="text/plain")
