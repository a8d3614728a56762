import pytest

from tests.upgrade.installation import create_installation


@pytest.fixture
async def installation(servers):
    """Today's checkout on an empty database."""
    async with create_installation(servers) as created:
        yield created
