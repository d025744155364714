import pytest

from tests.clusters import Cluster


@pytest.fixture
async def cluster(broker, trained, tmp_path):
    """One NATS server, and no daemon yet."""
    async with Cluster(tmp_path, trained, broker) as cluster:
        yield cluster
