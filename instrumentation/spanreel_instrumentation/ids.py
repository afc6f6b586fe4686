"""Random ids, straight from the system.

Tests seed `random` and mock `uuid4`, to fix their prompts. And a generator's state is copied, with no
hook run, when uWSGI forks a worker or a machine's snapshot is restored.
"""

from random import SystemRandom

_random_bytes = SystemRandom().randbytes


def new_id(bits: int = 128) -> str:
    return _random_bytes(bits // 8).hex()


class HostIds:
    """In place of the SDK's usual generator, which draws from the shared `random`."""

    def generate_trace_id(self) -> int:
        return int.from_bytes(_random_bytes(16)) or 1

    def generate_span_id(self) -> int:
        return int.from_bytes(_random_bytes(8)) or 1

    def is_trace_id_random(self) -> bool:
        return True
