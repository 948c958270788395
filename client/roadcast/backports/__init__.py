"""What Python 3.11 added to the standard library, for 3.10, which ROS 2 Humble and JetPack 6 have.

`timeout` raises the built-in `TimeoutError` on both. On 3.10 `asyncio.wait_for` raises another class, so use
`timeout` in its place.
"""

import sys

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


__all__ = ["BaseExceptionGroup", "StrEnum", "TaskGroup", "timeout", "timeout_at", "tomllib"]
