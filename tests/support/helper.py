"""A class of the application's, for tests that need one from another module than their own."""

from uuid import uuid4


class Helper:
    def __init__(self, setting):
        self._setting = setting
        self.calls, self.id = 0, uuid4().hex
