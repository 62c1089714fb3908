"""Replay a log to find better thresholds, or to try another profile."""

from __future__ import annotations

import argparse
import shlex
from typing import TYPE_CHECKING

from gpu_linalg._cli.logs import add_log_argument, log_paths
from gpu_linalg._cli.output import tell
from gpu_linalg._cli.profiles import find_profile
from gpu_linalg.diagnostics._text import counted, duration, printable
from gpu_linalg.policy import Policy
from gpu_linalg.policy._profile_file import Profile

if TYPE_CHECKING:
    from gpu_linalg.diagnostics._advice import Verdict
    from gpu_linalg.diagnostics._replay import Outcome
    from gpu_linalg.diagnostics._workload import Workload


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_log_argument(parser)
    parser.add_argument("--profile", metavar="PROFILE", help="replay under this file or shipped profile instead")


def _say(text: str) -> None:
    # All but the exports is a shell comment, so that the whole output can be evaluated.
    print(f"# {printable(text)}")


def _export(variables: dict[str, str]) -> None:
    for variable, value in variables.items():
        print(f"export {variable}={shlex.quote(printable(value))}")


def _say_change(outcome: Outcome, workload: Workload) -> None:
    change = outcome.elapsed - workload.elapsed
    share = f" ({change / workload.elapsed:+.0%})" if workload.elapsed else ""
    amount = f"{duration(abs(change))} {'less' if change < 0 else 'more'}{share}"
    _say(f"Predicted: {duration(outcome.elapsed)}, {amount if abs(change) > 1e-9 * workload.elapsed else 'no change'}.")
    if moved := outcome.to_gpu + outcome.to_cpu:
        _say(f"Calls that would move: {outcome.to_gpu:,} to the GPU, {outcome.to_cpu:,} to the CPU.")
        _say(f"Their new times: {outcome.measured:,} measured in the log, {moved - outcome.measured:,} predicted.")


def _is_logged_card(profile: Profile, workload: Workload) -> bool:
    names = (profile.rates and profile.rates.name, profile.machine.get("card"))
    return any(isinstance(name, str) and name and name in logged for name in names for logged in workload.profiles)


def _say_no_gpu() -> None:
    _say("The log's machine had no usable GPU, so no setting helps; `gpu-linalg doctor` says what is missing.")
    _say("To see what a GPU would do, name a profile that has its rates with --profile.")


def _say_if_gpu_is_assumed(outcome: Outcome, workload: Workload) -> None:
    if outcome.to_gpu and not workload.cards:
        _say("CUDA never started in this log, so this assumes a GPU; `gpu-linalg doctor` shows if there is one.")


def _tell_verdict(verdict: Verdict, workload: Workload) -> None:
    from gpu_linalg.diagnostics._tuning import LEAST_SAVING

    others = [advice for advice in verdict.advice if not advice.settings]
    if verdict.proposal:
        _say_change(verdict.proposal.outcome, workload)
        _say_if_gpu_is_assumed(verdict.proposal.outcome, workload)
        _export(verdict.proposal.variables)
    elif workload.sizes and verdict.lacks_gpu:
        _say_no_gpu()
    elif workload.sizes:
        _say(f"Keep the settings of mode and thresholds: no others are predicted to save {LEAST_SAVING}.")
    elif not others:
        _say("The log has no call that a setting could move.")
    for advice in others:
        _say(f"Another change could save {duration(advice.saving)}: {advice.text}.")


def _try_profile(profile: Profile, workload: Workload) -> None:
    from gpu_linalg.diagnostics._replay import Replay
    from gpu_linalg.diagnostics._tuning import proposal_of

    other_gpu = profile.rates is not None and not _is_logged_card(profile, workload)
    replay = Replay(workload, profile.rates, other_gpu=other_gpu)
    if replay.lacks_gpu:
        _say_no_gpu()
        return
    proposal = proposal_of(Policy.from_file(profile.path), replay)
    _say_change(proposal.outcome, workload)
    if other_gpu:
        _say("All GPU times are the profile's predictions, as the log was not written with its card.")
    else:
        _say_if_gpu_is_assumed(proposal.outcome, workload)
    if proposal.helps:
        _export({"GPU_LINALG_PROFILE": str(profile.path), **proposal.variables})
    else:
        _say("Keep the settings: this profile is not predicted to help.")


def run(arguments: argparse.Namespace) -> int:
    # Imported here, so that the other commands neither wait for these nor need them.
    from gpu_linalg.diagnostics._advice import Adviser
    from gpu_linalg.diagnostics._log_reader import LogReader

    profile = None if arguments.profile is None else find_profile(arguments.profile)
    reader, adviser = LogReader(log_paths(arguments)), Adviser()
    for entry in reader:
        adviser.add(entry)
    for warning in reader.warnings:
        tell("warning", warning)
    workload = adviser.workload
    _say(f"Logged: {counted(workload.calls, 'call')} in {duration(workload.elapsed)}.")
    if workload.simulated:
        _say(f"{counted(workload.simulated, 'call')} had simulated devices, whose times are not a GPU's.")
    if profile and workload.sizes:
        _try_profile(profile, workload)
    else:
        _tell_verdict(adviser.verdict(), workload)
    return 0
