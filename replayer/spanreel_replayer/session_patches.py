"""What a session changes in its process while it is open."""

from collections.abc import Iterator
from contextlib import AbstractContextManager

from spanreel_instrumentation.seams import seams
from spanreel_replayer import clock
from spanreel_replayer.children import children
from spanreel_replayer.compiled_clients import compiled_clients
from spanreel_replayer.database_drivers import database_drivers
from spanreel_replayer.director import Director
from spanreel_replayer.fork import is_fork
from spanreel_replayer.guard import guard
from spanreel_replayer.keys import placeholder_keys
from spanreel_replayer.logins import placeholder_logins, provider_logins
from spanreel_replayer.programs import programs
from spanreel_replayer.unseen import unseen_clients


def patches_for(director: Director) -> Iterator[AbstractContextManager[object]]:
    """To be entered in this order."""
    options, player = director.brief.options, director.player
    for patches in (seams, children, programs, unseen_clients):
        yield patches.applied()
    if player or director.injector:
        yield clock.skip_backoff()
    if player:
        for patches in (guard, compiled_clients, database_drivers):
            yield patches.applied()
    calls_own_provider = "llm" in options.live or (is_fork(options) and not options.live)
    needs_no_key = not calls_own_provider or "provider" in options.override
    if player and director.brief.activity != "extend" and needs_no_key:
        yield placeholder_keys(options.placeholder_keys)
    yield provider_logins.applied()
    if director.calls_nothing_live:
        for login in placeholder_logins(director.hosts):
            yield login.applied()
