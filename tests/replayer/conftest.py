from tests.support.chat import chat
from tests.support.project import project

__all__ = ["chat", "project"]
