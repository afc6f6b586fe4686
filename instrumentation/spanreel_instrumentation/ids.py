"""Random ids from a source of Spanreel's own. Tests seed `random` and mock `uuid4`, to fix their prompts."""

import os
import random

_random = random.Random()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_random.seed)


def new_id(bits: int = 128) -> str:
    return _random.getrandbits(bits).to_bytes(bits // 8).hex()


class HostIds:
    """In place of the SDK's usual generator, which draws from the shared `random`."""

    def generate_trace_id(self) -> int:
        return _random.getrandbits(128) or 1

    def generate_span_id(self) -> int:
        return _random.getrandbits(64) or 1

    def is_trace_id_random(self) -> bool:
        return True
