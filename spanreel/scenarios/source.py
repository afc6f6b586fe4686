"""Where a run's scenario came from. Each run stores this."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from spanreel.scenarios.files import load_scenario
from spanreel.scenarios.model import Scenario
from spanreel_instrumentation.locks import cached_property


@dataclass
class Source:
    """A scenario as it was written, and what flags changed about its agent."""

    written: Scenario
    path: Path | None = None
    overrides: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of_file(cls, path: Path, overrides: dict[str, Any]) -> "Source":
        return cls(load_scenario(path), path, overrides)

    @cached_property
    def scenario(self) -> Scenario:
        return self.written.with_agent(**self.overrides)

    @cached_property
    def text(self) -> str:
        path = self.path and self.path.absolute()
        if path and path.is_relative_to(Path.cwd()):
            path = path.relative_to(Path.cwd())
        return json.dumps(
            {"scenario": self.written.as_data(), "path": path, "overrides": self.overrides}, default=str
        )
