"""A session inside a larger job, which directs its calls and stores its spans."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from typing_extensions import override

from spanreel_instrumentation.ids import new_id
from spanreel_instrumentation.options import Options
from spanreel_instrumentation.span import Span
from spanreel_replayer.director import Activity, Brief, Director
from spanreel_replayer.session import Session

_WHAT_IFS = ("fork_at_step", "fork_at_tool", "fork_name", "live", "override", "faults")


class WithoutWhatIfs(Session):
    """For calls beside those under test, such as a judge's, which a flag or a variable is not aimed at."""

    may_open_in_a_scenario = True

    @override
    def _resolve(self) -> None:
        super()._resolve()
        usual = {name: getattr(Options(), name) for name in _WHAT_IFS}
        self.options = self.options.model_copy(update=usual)


class HostedSession(Session):
    """It writes no recording, not even as a fork."""

    may_open_in_a_scenario = True

    def __init__(
        self,
        name: str | os.PathLike[str],
        options: Mapping[str, Any],
        director_for: Callable[[Brief], Director],
    ) -> None:
        super().__init__(name, options)
        self._director_for = director_for

    @override
    def _new_director(self, activity: Activity) -> Director:
        director = self._director_for(Brief(self.name, self.path, activity, self.options, new_id(128)))
        if director.root.parent_span_id is None:
            director.root.trace_id = director.brief.run_id
        return director

    @override
    def _store(self, spans: list[Span], failed: bool, save_anyway: bool) -> None:
        pass

    def finish(self) -> BaseException | None:
        """Returns the error that the session noted, which the code in it may have swallowed."""
        self.stop()
        return self.conclude()
