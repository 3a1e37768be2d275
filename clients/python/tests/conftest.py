import os
import re
import subprocess
from pathlib import Path

import pytest

import weir

WEIR = os.environ.get("WEIR_TEST_BINARY", Path(__file__).parents[3] / "target/debug/weir")
POLICIES = """
[policies.two.limits]
requests = { limit = 2, window = "1h" }
[policies.chat.limits]
tokens = { algorithm = "sliding_window", unit = "tokens", limit = 1000, window = "1h" }
streams = { algorithm = "concurrency", limit = 1, lease = "1h" }
[policies.counted.limits]
tokens = { unit = "tokens", limit = 1000, window = "1h" }
streams = { algorithm = "concurrency", limit = 1, lease = "1h" }
requests = { limit = 9, window = "1h" }
[policies.brief.limits]
streams = { algorithm = "concurrency", limit = 1, lease = "3s" }
[policies.paced.limits]
pace = { algorithm = "leaky_bucket", limit = 1, window = "1m", queue = 2 }
"""


@pytest.fixture
def node(tmp_path):
    (tmp_path / "weir.toml").write_text(POLICIES)
    (tmp_path / "tokens").write_text("secret\n")
    flags = "--embedded --config weir.toml --token-file tokens --listen 127.0.0.1:0"
    with subprocess.Popen(
        [WEIR, *flags.split()], cwd=tmp_path, stderr=subprocess.PIPE, text=True
    ) as process:
        process.address = re.search(r"grpc=(\S+)", process.stderr.readline())[1]
        yield process
        process.kill()


@pytest.fixture
def limiter(node):
    with weir.Limiter(node.address, token="secret", timeout=20) as limiter:
        yield limiter


@pytest.fixture
def async_limiter(node):
    return weir.AsyncLimiter(node.address, token="secret", timeout=20)


@pytest.fixture
def remaining(limiter):
    return lambda policy: [status.remaining for status in limiter.inspect(policy, "k")]
