"""The rows of a SQL query, streamed through SQLAlchemy."""

from __future__ import annotations

import re
from pathlib import Path

import sqlalchemy

from ope_lib.errors import DataError
from ope_lib.log.formats.arrow import column_names
from ope_lib.log.formats.faults import reading
from ope_lib.log.formats.records import store_records
from ope_lib.log.table import Table
from ope_lib.redact import redact
from ope_lib.study import Study

_ROWS_FETCHED = 5_000
_READ_ONLY = {
    "sqlite": "PRAGMA query_only = ON",
    **dict.fromkeys(["postgresql", "oracle"], "SET TRANSACTION READ ONLY"),
    **dict.fromkeys(["mysql", "mariadb"], "SET SESSION TRANSACTION READ ONLY"),
}


def read_query(url: str, query: str, study: Study, scratch: Path) -> Table:
    name = f"the query on {redact(url)}"
    if "://" not in url:
        raise DataError(
            f"--query needs a database URL, but the log is {redact(url)!r}. Give one such as "
            "postgresql://user@host/database or sqlite:///log.db, or leave out the query."
        )
    with reading(name, url, query):
        address = sqlalchemy.make_url(re.sub("^postgres://", "postgresql://", url))
        backend = address.get_backend_name()
        if backend == "sqlite":
            if not address.query.get("uri"):
                address = address.set(database=Path(address.database or "").resolve(True).as_uri())
            address = address.update_query_dict({"uri": "true", "mode": "ro"})
        engine = sqlalchemy.create_engine(address, poolclass=sqlalchemy.NullPool)
        with engine.connect() as connection:  # which never commits
            if backend in _READ_ONLY:
                connection.exec_driver_sql(_READ_ONLY[backend])
            # With no parameters, % and :name reach the database as the user wrote them.
            options = {"stream_results": True, "no_parameters": True}
            result = connection.exec_driver_sql(query, execution_options=options)
            columns = column_names(result.keys(), name)
            rows = (dict(zip(columns, row, strict=True)) for row in result.yield_per(_ROWS_FETCHED))
            return store_records(enumerate(rows, 1), name, "row", study, scratch, columns)
