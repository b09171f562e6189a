"""The Replay, and all that a user can do with it."""

from __future__ import annotations

from pathlib import Path

from pydantic import ValidationError

from ope_lib.errors import DataError
from ope_lib.files import local
from ope_lib.online.fields import ReplayFields
from ope_lib.online.page import replay_document, replay_lines
from ope_lib.outputs import REPLAY, REPLAY_PAGE, OutputFolder
from ope_lib.report.pages import render_html


class Replay(ReplayFields):
    def __str__(self) -> str:
        return "\n".join(replay_lines(self))

    def stored(self) -> Replay:
        """As it is written out: a bad row's place is kept, and its text is not."""
        return self.model_validate_json(self.to_json())

    def to_json(self) -> str:
        return self.model_dump_json(indent=2)

    def to_html(self) -> str:
        return render_html(replay_document(self.stored()))

    def save(self, folder: str | Path) -> None:
        """Write replay.json and replay.html, over no file but an earlier replay's."""
        OutputFolder(local(folder)).write({REPLAY: self.to_json(), REPLAY_PAGE: self.to_html()})

    @classmethod
    def load(cls, path: str | Path) -> Replay:
        """From a replay.json, or the folder that holds it."""
        path = local(path) / REPLAY if local(path).is_dir() else local(path)
        try:
            return cls.model_validate_json(path.read_bytes())
        except OSError as error:
            raise DataError(f"Cannot read {path}: {error.strerror}.") from None
        except ValidationError:
            raise DataError(f"{path} is not a replay.json that this ope can read.") from None
