import pytest
from stack import base_image, staged_checkout


@pytest.fixture(scope="session")
def base():
    with base_image() as name:
        yield name


@pytest.fixture(scope="session")
def checkout(base):
    with staged_checkout(base) as staged:
        yield staged
