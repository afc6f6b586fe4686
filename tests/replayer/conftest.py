import pytest

from tests.support.chat import Chat
from tests.support.project import project

__all__ = ["project"]


@pytest.fixture
def chat():
    chat = Chat()
    yield chat
    chat.provider.stop()
