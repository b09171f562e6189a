import pandas as pd
import pytest

from ope_lib.log.formats import read_table
from ope_lib.log.labels import Labels
from ope_lib.log.lists import Lists
from ope_lib.study import Study


class Seen:
    """A table as the later stages see it."""

    def __init__(self, table):
        self.table = table

    def __getattr__(self, name):
        return getattr(self.table, name)

    def numbers(self, column):
        column = self.table.require(column)
        return [value for batch in self.table.batches([column]) for value in batch.numbers(column)]

    def labels(self, column):
        return [name for labels in self._each(column, Labels.of) for name in _spell(labels)]

    def lists(self, column):
        return [
            each.names[each.codes[each.rows == row]].tolist()
            for each in self._each(column, Lists.of)
            for row in range(each.height)
        ]

    def _each(self, column, convert):
        column = self.table.require(column)
        return (convert(batch.frame[column]) for batch in self.table.batches([column]))


def _spell(labels):
    return pd.Series([*labels.names, None], dtype=object).to_numpy()[labels.codes].tolist()


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def read(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("scratch")

    def read(*sources, is_log=True, **options):
        return Seen(read_table(sources, Study(**options), scratch, is_log=is_log))

    return read


@pytest.fixture
def write(tmp_path):
    def write(name, content, encoding="utf-8"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
        return name

    return write
