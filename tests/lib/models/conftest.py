import pytest
import sklearn.ensemble  # noqa: F401  (loads the thread pools, so that they can be limited)
from threadpoolctl import threadpool_limits


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    """As in a real fold. On a busy machine, idle threads make small fits many times slower."""
    with threadpool_limits(1):
        yield
