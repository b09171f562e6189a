"""Thin Prefect tasks. Importing this package turns telemetry off, before Prefect reads it."""

import os

os.environ.update(
    DO_NOT_TRACK="1",
    PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY="false",
    PREFECT_SERVER_ANALYTICS_ENABLED="false",
    PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT="false",
)
