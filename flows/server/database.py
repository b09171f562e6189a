"""SQLite, for a server that many write to at once."""

from __future__ import annotations

from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager

from prefect.server.database import provide_database_interface
from prefect.server.database.configurations import AioSqliteConfiguration
from prefect.server.database.dependencies import set_database_config
from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncSession, AsyncSessionTransaction


class _TakingTurns(AioSqliteConfiguration):
    """A transaction that reads and then writes fails at once, with a 503, if another has written
    in between. One that takes the lock first waits its turn."""

    @asynccontextmanager
    async def begin_transaction(
        self, session: AsyncSession, with_for_update: bool = False
    ) -> AsyncGenerator[AsyncSessionTransaction, None]:
        async with session.begin() as transaction:
            # Not by `with_for_update`, under which a read in a nested session would want it too.
            await session.execute(text("BEGIN IMMEDIATE"))
            yield transaction


def take_turns() -> None:
    if isinstance(config := provide_database_interface().database_config, AioSqliteConfiguration):
        set_database_config(_TakingTurns(config.connection_url))
