import pytest

import cavok


@pytest.fixture(scope="session")
def pilot():
    return cavok.load_policy("pilot")
