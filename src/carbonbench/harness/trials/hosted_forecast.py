"""The requests that a run would send to hosted models, and their price. None is sent here."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

from carbonbench.backbones.hosted.reply import Messages, Reply, text_bytes
from carbonbench.core.store import Store
from carbonbench.harness.trials.trial import first_episodes
from carbonbench.harness.worker import delivery
from carbonbench.harness.worker.building import build_method
from carbonbench.harness.worker.runner import IndependentRunner, Runner, make_runner
from carbonbench.metering.ledger import Ledger
from carbonbench.methods.registry import BUILT_IN
from carbonbench.study.plan import Plan, Run
from carbonbench.study.summary import EntrySummary

# Usual for English. The protocol does not tell a model's tokenizer.
_BYTES_A_TOKEN, _TOKENS_A_MESSAGE = 4, 4


@dataclass(frozen=True)
class HostedForecast:
    label: str
    # For the shards to run, with any replies that are kept already. None where unknown.
    requests: int | None = None
    usd_low: float | None = None
    usd_high: float | None = None
    evidence: str | None = None


class _Use(NamedTuple):
    """Of one episode."""

    requests: float
    input: float
    cached: float
    outputs: tuple[float, float]  # the least and the most
    evidence: str


def forecast_hosted(plan: Plan, store: Store, to_run: Collection[str]) -> list[HostedForecast]:
    left, forecasts = set(to_run), []
    for run in (run for run in plan.runs if run.cell.setup.is_hosted):
        # Runs that differ only in their labels share shards, which then run once.
        spans = [span for span in plan.spans(run) if run.cell.address(span) in left]
        left -= set(map(run.cell.address, spans))
        if episodes := sum(len(span.episodes) for span in spans):
            use = _past_use(run, store) or _rehearsed_use(plan, run, store)
            forecasts.append(_scaled(run, use, episodes) if use else HostedForecast(run.label))
    return forecasts


def _scaled(run: Run, use: _Use, episodes: int) -> HostedForecast:
    allowance = run.cell.allowance
    low, high = (
        episodes * allowance.prices.usd(use.input, use.cached, output) if allowance else None
        for output in use.outputs
    )
    return HostedForecast(run.label, round(episodes * use.requests), low, high, use.evidence)


def _past_use(run: Run, store: Store) -> _Use | None:
    stored = EntrySummary.under(store, run.cell.folder).values()
    if not (past := [s for s in stored if s.usage and None not in (s.usage.input, s.usage.output)]):
        return None
    episodes = sum(summary.episodes for summary in past)
    requests, sent, cached, written = (
        sum(getattr(summary.usage, name) for summary in past) / episodes
        for name in ("requests", "input", "cached", "output")
    )
    return _Use(requests, sent, cached, (written, written), "its own shards")


def _rehearsed_use(plan: Plan, run: Run, store: Store) -> _Use | None:
    """A plug-in's code, and the encoder of a memory, are not run for a forecast."""
    setup, ledger = next(own for own in run.cell.setup.leaves if own.is_hosted), Ledger()
    if setup.method not in BUILT_IN.values() or setup.memory:
        return None
    sizes, limits = [], []

    def count(messages: Messages, max_tokens: int, _: int) -> Reply:
        sizes.append(text_bytes(messages) / _BYTES_A_TOKEN + _TOKENS_A_MESSAGE * len(messages))
        limits.append(max_tokens)
        return Reply()

    method: Any = build_method(setup, run.cell.family, ledger)
    method.backbone.send = count
    method.setup()
    episode = first_episodes(plan, run, store)[1][0]
    runner: Runner = IndependentRunner(method, ledger)
    if run.cell.draws.out_of_scope:  # Its threshold asks about the support too.
        runner = make_runner(method, ledger, run.cell.draws)
    runner.run(*delivery.unpack(delivery.pack(episode)), 0)
    evidence = "the length of its first episode's prompts"
    evidence += ", if every query reached the hosted model" * bool(run.members)
    return _Use(len(sizes), sum(sizes), 0, (len(sizes), sum(limits)), evidence)
