"""A report in words, for the terminal, pytest and the web alike."""

import shlex
from dataclasses import dataclass

from spanreel_replayer.launcher.reports import ReplayReport

_LISTED = 5
_LOOSENING = ("ignore_fields", "volatile", "semantic", "allow_unused", "allow_repeats")


@dataclass
class Diagnosis:
    headline: str
    proves: str
    does_not_prove: str
    next_command: str
    next_reason: str
    details: list[str]
    """Paragraphs. The first divergence comes first."""

    def __str__(self) -> str:
        lead = [
            self.headline,
            f"This shows: {self.proves}",
            f"It does not show: {self.does_not_prove}",
            f"Next: {self.next_command}   # {self.next_reason}",
        ]
        return "\n\n".join(["\n".join(lead), *self.details])


def diagnose(report: ReplayReport, show_payloads: bool = False) -> Diagnosis:
    counts = ", ".join(f"{count} {outcome}" for outcome, count in report.counts.items() if count)
    place = "sandboxed" if report.sandboxed else "not sandboxed"
    headline = f"{report.verdict.upper()} {report.name}: {counts or 'no calls'}; {report.ending}; {place}."
    details = _details(report, show_payloads and report.has_payloads)
    return Diagnosis(headline, *_meaning(report), *_next_step(report), details)


def _meaning(report: ReplayReport) -> tuple[str, str]:
    outcomes = {call.outcome for call in report.problems}
    if "payload-unavailable" in outcomes:
        return "the recording lacks a payload that this run needs.", "whether the code has changed."
    if any(call.miss and call.miss.reason == "stale" for call in report.problems):
        return "the recording is older than its ttl.", "whether the code has changed."
    if report.verdict == "diverged":
        return "the code no longer makes the calls that were recorded.", "that the change is wrong."
    if report.verdict == "failed":
        cause = "was stopped" if report.error else "did not end as the recorded run did"
        return f"the command {cause}.", "that a model or a tool is the cause."
    unproven = "that the answers are right, or that a live model would give them again."
    if not report.sandboxed:
        unproven += " Without --sandbox, only Python code is kept off the network."
    if report.counts["live"] or report.faults:
        return "the command ran to its end with live calls or faults in place of recorded ones.", unproven
    recorded = report.recorded_ending
    if not recorded.is_comparable:
        ending = "its ending was not compared, since the trace names no exception"
    elif recorded.failed:
        ending = "fails as it did"
    else:
        ending = "ends without an error" if recorded.exit_code is None else "ends as it did"
    loosened = [name for name in _LOOSENING if report.options.get(name)]
    loosened += ["match_parameters"] * (report.options.get("match_parameters") is False)
    allowing = f" (as far as {', '.join(loosened)} can tell)" if loosened else ""
    return f"given the recorded replies, the code makes the same calls{allowing}, and {ending}.", unproven


def _next_step(report: ReplayReport) -> tuple[str, str]:
    name = shlex.quote(report.name)
    if report.saved_to and report.saved_to.resolve() == report.recording.resolve():
        return f"spanreel replay {name}", "check the extended recording offline"
    if report.saved_to:
        return f"spanreel diff {name} {shlex.quote(str(report.saved_to))}", "see what changed"
    if report.kept_at:
        return f"spanreel diff {name} {shlex.quote(str(report.kept_at))}", "see what changed"
    if report.ok and report.calls and report.counts["missing"] == len(report.calls):
        return _with_same_command("replay", report), "after checking the command, which made no call"
    if report.ok:
        return _with_same_command("generate-test", report), "keep this as a test"
    if report.verdict == "diverged" or any(call.outcome != "missing" for call in report.problems):
        return report.record_command, "if the change is intended; this calls live, and replaces it"
    faults = ",".join(map(str, report.options.get("faults", ())))
    verb = f"replay --faults {shlex.quote(faults)}" if faults else "replay"
    return _with_same_command(verb, report), "after fixing the cause below"


def _with_same_command(verb: str, report: ReplayReport) -> str:
    """Keeps what follows the name, for a run whose command is not the remembered one."""
    return report.record_command.replace("spanreel record ", f"spanreel {verb} ", 1)


def _details(report: ReplayReport, show_payloads: bool) -> list[str]:
    problems = report.problems
    details = [report.error] if report.error else []
    if not report.ended_as_recorded and not details and all(call.outcome == "missing" for call in problems):
        details.append(
            f"It ended with {report.ending}. The recorded run ended with {report.recorded_ending}."
        )
    if problems and (first := problems[0].miss):
        details.append(
            first.text(show_payloads) if report.verdict == "diverged" or not details else first.summary
        )
    if others := [f"  {call.outcome}: {call.miss.summary.rstrip(':')}" for call in problems[1:] if call.miss]:
        more = [f"  and {len(others) - _LISTED} more"] * (len(others) > _LISTED)
        details.append("\n".join(["After that:", *others[:_LISTED], *more]))
    if report.ok and report.answer_changed:
        details.append("The agent noted another answer than in the recorded run.")
    if report.drift:
        lines = [f"  {each if show_payloads else f'step {each.step}, {each.path}'}" for each in report.drift]
        details.append("\n".join(["Rewordings that were accepted:", *lines]))
    if report.faults:
        details.append(f"Faults: {', '.join(map(str, report.faults))}.")
    if rebuilt := sum(call.reconstructed for call in report.calls):
        details.append(f"Replies reconstructed from messages, not served as recorded bytes: {rebuilt}.")
    return details
