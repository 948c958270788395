"""One line for each event, on standard error, as text or JSON."""

import json
import logging
import re
import traceback
from datetime import datetime, timezone

_log = logging.getLogger("roadcast")


def event(name: str, level: int = logging.INFO, /, **fields: object) -> None:
    _log.log(level, name, extra={"fields": fields})


def start_logging(*, as_json: bool = False, level: str = "info") -> None:
    """Libraries stay at warnings: at debug level some of them print request headers."""
    handler = logging.StreamHandler()
    handler.setFormatter(_OneLine(as_json))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    _log.setLevel(level.upper())


class _OneLine(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, timezone.utc).isoformat(timespec="milliseconds")
        level, name = record.levelname.lower(), " ".join(record.getMessage().split())
        fields = dict(getattr(record, "fields", {}))
        if record.exc_info and record.exc_info[1]:
            fields["traceback"] = "".join(traceback.format_exception(record.exc_info[1]))
        if self._as_json:
            return json.dumps({"time": time, "level": level, "event": name, **fields}, default=str)
        return " ".join([time, level, name, *(f"{key}={_quoted(value)}" for key, value in fields.items())])


def _quoted(value: object) -> str:
    """A caller's text can neither start a new line nor pass for another field."""
    text = str(value)
    return text if re.fullmatch(r"[\w.:/\[\]-]+", text) else json.dumps(text)
