"""Works out which Acquire stands for a call of a decorated function."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypedDict, TypeVar

from weir._calls import Details, Seconds, duration
from weir.v1.limiter_pb2 import Limit

Function = TypeVar("Function", bound=Callable[..., Any])


class Rule(TypedDict, total=False):
    """Give `policy`, or `limit` and `window`.

    A callable here gets those of the function's arguments that it names, or else all of them.
    """

    key: str | Callable[..., object]
    """The name of the parameter that holds the key, or a callable that makes it."""
    policy: str
    """A configured policy. With `limit`, a name for the quota in place of the function's own."""
    limit: int
    window: Seconds
    algorithm: str
    burst: int
    queue: int
    cost: int | Callable[..., int]
    attributes: Mapping[str, str] | Callable[..., Mapping[str, str]]


@dataclass
class Describer:
    function: Callable[..., Any]
    rule: Rule

    def __post_init__(self) -> None:
        rule, function = self.rule, self.function
        self._signature = inspect.signature(function)
        if unknown := rule.keys() - Rule.__annotations__.keys():
            raise TypeError(f"limit() has no argument {min(unknown)!r}")
        if "limit" not in rule and rule.keys() & {"window", "algorithm", "burst", "queue"}:
            raise TypeError("give limit= too, or leave the numbers to the policy")
        if "limit" not in rule and "policy" not in rule:
            raise TypeError("give policy=, or limit= and window=")
        key = rule.get("key")
        if not callable(key) and key not in self._signature.parameters:
            raise TypeError(f"key= must be a callable or one of {list(self._signature.parameters)}")
        self._policy = rule.get("policy") or f"{function.__module__}.{function.__qualname__}"
        self._limits = [self._inline_limit()] if "limit" in rule else []

    def _inline_limit(self) -> Limit:
        rule = self.rule
        return Limit(
            algorithm="ALGORITHM_" + rule.get("algorithm", "sliding_log").upper(),
            limit=rule["limit"],
            window=duration(rule["window"]) if "window" in rule else None,
            burst=rule.get("burst"),
            queue=rule.get("queue"),
        )

    def __call__(self, *args: Any, **kwargs: Any) -> tuple[str, str, Details]:
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()

        def value(source: Any) -> Any:
            if not callable(source):
                return source
            names = inspect.signature(source).parameters
            if names.keys() <= bound.arguments.keys():
                return source(**{name: bound.arguments[name] for name in names})
            return source(*args, **kwargs)

        source = self.rule["key"]
        key = bound.arguments[source] if isinstance(source, str) else value(source)
        details = Details(
            cost=value(self.rule.get("cost", 1)),
            attributes=value(self.rule.get("attributes", {})),
            limits=self._limits,
        )
        # Weir refuses an empty key, whereas "None" would be one quota for all who lack a key.
        return self._policy, "" if key is None else str(key), details
