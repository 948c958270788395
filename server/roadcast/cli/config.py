"""`--config`: one TOML file for all of a vehicle's commands, each of which reads a table of its own."""

import difflib
import os
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, get_args, get_type_hints

import typer

from roadcast.backports import tomllib

_TABLES = {
    "sender": "sender",
    "receiver": "receiver",
    "page": "page",
    "watch": "watch",
    "nearby": "nearby",
    "publish": "camera",
    "ros publish": "camera",
    "ros watch": "ros-watch",
}
"""The table that each command reads. `camera` holds one table for each stream."""
_SHARED = (
    *("ca", "tls", "cert", "key", "token-file", "tls-cert", "tls-key", "client-ca", "tokens", "insecure"),
    *("model", "provider", "threads", "log-json", "log-level"),
)
"""These may also stand above the tables, for every command that has them."""
_MAY_NAME_FILES = ("source", "detector", "scenario", "privacy-mask")
_PER_STREAM = ("privacy-mask",)
"""Their values are STREAM=VALUE."""


def apply_config(context: typer.Context, file: Path | None) -> Path | None:
    """Runs before the other options are read, and also gives each a variable for this command alone.

    The command line outranks ROADCAST_SENDER_LISTEN, that ROADCAST_LISTEN, and that the file.
    """
    group = context.parent.info_name if context.parent and context.parent.parent else None
    command = f"{group} {context.info_name}" if group else str(context.info_name)
    for parameter in context.command.params:
        if isinstance(shared := parameter.envvar, str):
            own = shared.replace("ROADCAST", f"ROADCAST_{command.upper().replace(' ', '_')}", 1)
            parameter.envvar = [own, shared]
    if file is not None:
        context.default_map = _Defaults(context, file, _TABLES[command])  # type: ignore[assignment]
    return file


class _Defaults(Mapping[str, object]):
    """Read on first use, since a camera's table depends on `--stream`, which is parsed by then."""

    def __init__(self, context: typer.Context, file: Path, table: str) -> None:
        self._context, self._file, self._table = context, file, table
        self._parameters = {
            _key(next((name for name in each.opts if name.startswith("--")), each.opts[0])): each
            for each in context.command.params
            if each.name != "config"
        }
        try:
            self._document = tomllib.loads(file.read_text("utf-8-sig"))
        except ValueError as error:
            raise self._fault(str(error)) from None

    def __getitem__(self, name: str) -> object:
        if name == "help":  # looked up before --stream is
            raise KeyError(name)
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    @cached_property
    def _values(self) -> dict[str, object]:
        document = self._checked(self._document, [*_SHARED, *_TABLES.values()], "above the tables")
        for name in _TABLES.values():
            if not isinstance(document.setdefault(name, {}), dict):
                raise self._fault(f"{name} must be a table, headed [{name}]")
        settings = {key: document[key] for key in _SHARED if key in document and key in self._parameters}
        if self._table not in ("sender", "receiver"):  # these commands call the services of their vehicle
            for service in ("sender", "receiver"):
                if service in self._parameters and (listen := document[service].get("listen")):
                    settings[service] = str(listen).replace("0.0.0.0:", "127.0.0.1:").replace("[::]", "[::1]")
        table, title = document[self._table], self._table
        if self._table == "camera":
            stream = self._stream(table)
            table, title = {**table[stream], "stream": stream}, f"camera.{stream}"
        settings |= self._checked(table, list(self._parameters), f"in [{title}]")
        return {str(self._parameters[key].name): self._value(key, value) for key, value in settings.items()}

    def _stream(self, cameras: dict[str, Any]) -> str:
        if not cameras or not all(isinstance(each, dict) for each in cameras.values()):
            raise self._fault("each camera needs a table, headed [camera.NAME]")
        chosen = self._context.params.get("stream") or os.environ.get("ROADCAST_STREAM")
        if not chosen and len(cameras) == 1:
            return next(iter(cameras))
        if chosen not in cameras:
            raise self._fault(f"give --stream with one of its cameras: {', '.join(cameras)}")
        return str(chosen)

    def _checked(self, table: dict[str, Any], known: list[str], place: str) -> dict[str, Any]:
        """With each key spelt as its option is."""
        for key in table:
            if _key(key) not in known:
                hint = "".join(f"; is it {each}?" for each in difflib.get_close_matches(_key(key), known, 1))
                raise self._fault(f"{key} is no setting of this command {place}{hint}")
        return {_key(key): value for key, value in table.items()}

    def _value(self, key: str, value: object) -> object:
        """As text, which the option then checks as it does the command line's."""
        items = value if isinstance(value, list) else [value]
        if any(isinstance(each, dict | list) for each in items):
            raise self._fault(f"{key} takes a value, and not a table")
        parts = [str(each).partition("=") if key in _PER_STREAM else ("", "", str(each)) for each in items]
        texts = [stream + sign + self._located(key, text) for stream, sign, text in parts]
        return texts if self._parameters[key].multiple else ",".join(texts)

    def _located(self, key: str, text: str) -> str:
        """A relative path starts at the file's folder, wherever the command is run."""
        path = self._file.parent / Path(text).expanduser() if text else None
        kind = get_type_hints(self._context.command.callback)[str(self._parameters[key].name)]
        is_path = Path in (kind, *get_args(kind))
        return str(path) if path and (is_path or (key in _MAY_NAME_FILES and path.exists())) else text

    def _fault(self, cause: str) -> ValueError:
        return ValueError(f"cannot use {self._file}: {cause}")


def _key(name: str) -> str:
    return name.lstrip("-").replace("_", "-").lower()
