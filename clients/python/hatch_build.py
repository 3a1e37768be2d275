"""Generates the messages from Weir's proto file, so that no generated code is kept."""

from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import Any

from grpc_tools import protoc  # type: ignore[import-untyped]
from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Messages(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, _version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        # A source distribution carries its own copy.
        proto = root / "proto" if (root / "proto").is_dir() else root / "../../proto"
        arguments = [
            f"--proto_path={proto}",
            f"--proto_path={files('grpc_tools') / '_proto'}",
            f"--python_out={root / 'src'}",
            f"--pyi_out={root / 'src'}",
        ]
        if protoc.main(["protoc", *arguments, "weir/v1/limiter.proto"]) != 0:
            raise RuntimeError("limiter.proto could not be compiled")
        # Generated code refuses a runtime older than its generator.
        build_data["dependencies"] = [f"protobuf>={version('protobuf')}"]
