"""What later Pythons added to the standard library, for 3.10, which ROS 2 Humble and JetPack 6 have.

`timeout` raises the built-in `TimeoutError` on both. On 3.10 `asyncio.wait_for` raises another class, so use
`timeout` in its place.
"""

import sys
from typing import TYPE_CHECKING, Any

if sys.version_info >= (3, 11):
    from asyncio import TaskGroup, timeout, timeout_at
    from builtins import BaseExceptionGroup
    from enum import StrEnum

    import tomllib
else:
    from enum import Enum

    import tomli as tomllib
    from exceptiongroup import BaseExceptionGroup
    from taskgroup import TaskGroup, timeout, timeout_at

    class StrEnum(str, Enum):
        """Members need values of their own: `auto()` would number them."""

        def __str__(self) -> str:
            return str(self.value)


if TYPE_CHECKING or sys.version_info >= (3, 12):
    from functools import cached_property
else:
    import functools

    class cached_property(functools.cached_property):
        """Without the lock, which all instances share before 3.12: one camera would wait for another."""

        def __get__(self, instance: Any, owner: Any = None) -> Any:
            if instance is None:
                return self
            return vars(instance).setdefault(self.attrname, self.func(instance))


__all__ = [
    "BaseExceptionGroup",
    "StrEnum",
    "TaskGroup",
    "cached_property",
    "timeout",
    "timeout_at",
    "tomllib",
]
