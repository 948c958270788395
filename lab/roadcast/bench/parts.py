"""The parts of the benchmark, by name."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial

from roadcast.bench import commands, features, grid, targets
from roadcast.bench.cameras import cameras
from roadcast.bench.fanout import fanout
from roadcast.bench.link.part import link
from roadcast.bench.partition import partition
from roadcast.bench.results import Check, Result
from roadcast.bench.setup import Setup
from roadcast.bench.simulated.part import radios
from roadcast.bench.soak import soak

Part = Callable[[Setup], Result]
Measure = Callable[[Setup], list[Check]]

# Detection is last, so that torch is not loaded while the others are timed.
_TARGETS: dict[str, Measure] = {
    "stills": targets.stills,
    "small": targets.small,
    "video": targets.video,
    "threads": targets.threads,
    "nac": targets.nac,
    "overhead": targets.overhead,
    "folder": commands.folder,
    "startup": commands.startup,
    "scaling": targets.scaling,
    "detection": targets.detection,
}
_GRID: dict[str, Part] = {
    "codec": grid.codec,
    "features": features.features,
    "commands": grid.commands,
    "sdk": grid.sdk,
    "demo": grid.demo,
}


def _checked(measures: Sequence[Measure], setup: Setup) -> Result:
    return Result(checks=[check for measure in measures for check in measure(setup)])


_PARTS: dict[str, Part] = {
    "targets": partial(_checked, list(_TARGETS.values())),
    **{name: partial(_checked, [measure]) for name, measure in _TARGETS.items()},
    **_GRID,
    "cameras": lambda setup: asyncio.run(cameras(setup)),
    "fanout": lambda setup: asyncio.run(fanout(setup)),
    "soak": lambda setup: asyncio.run(soak(setup)),
    "partition": partition,
    "link": link,
    "radios": radios,
}


def chosen_parts(names: Sequence[str]) -> dict[str, Part]:
    wanted = [part for name in map(str.lower, names) for part in (_GRID if name == "grid" else [name])]
    for name in wanted:
        if name not in _PARTS:
            raise ValueError(f"there is no part {name!r}; choose from grid, {', '.join(_PARTS)}")
    return {name: _PARTS[name] for name in wanted}
