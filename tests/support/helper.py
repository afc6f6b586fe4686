"""A class of the application's, for tests that need one from another module than their own."""


class Helper:
    def __init__(self, setting):
        self._setting = setting
