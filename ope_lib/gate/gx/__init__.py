"""Great Expectations. Importing it takes seconds, so only a flow or a user's suite does."""

import os

os.environ["GX_ANALYTICS_ENABLED"] = "false"
