"""Random ids from a source of Spanreel's own. Tests seed `random` and mock `uuid4`, to fix their prompts."""

from os import getpid
from random import Random

from spanreel_instrumentation.frozen import real_clock

_time_ns = real_clock("time_ns")
_random = Random()
_seeded_in: tuple[int, int] | None = None


def _random_bits(bits: int) -> int:
    """Seeds anew in each process and second: uWSGI's fork and a machine's snapshot copy the state unseen.

    Asking the system for each id would let other threads run, and so change the order of a replay.
    """
    global _seeded_in
    if (here := (getpid(), _time_ns() // 10**9)) != _seeded_in:
        _random.seed()
        _seeded_in = here
    return _random.getrandbits(bits)


def new_id(bits: int = 128) -> str:
    return _random_bits(bits).to_bytes(bits // 8).hex()


class HostIds:
    """In place of the SDK's usual generator, which draws from the shared `random`."""

    def generate_trace_id(self) -> int:
        return _random_bits(128) or 1

    def generate_span_id(self) -> int:
        return _random_bits(64) or 1

    def is_trace_id_random(self) -> bool:
        return True
