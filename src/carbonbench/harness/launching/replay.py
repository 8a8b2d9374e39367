"""What a race reads of the store."""

from carbonbench.core.store import Store
from carbonbench.harness.jobs.data_jobs import read_span
from carbonbench.harness.records import ShardLog
from carbonbench.results.log_rows import AnswerKey
from carbonbench.study.data_specs import Span
from carbonbench.study.plan import Plan, Run
from carbonbench.study.racing import SpanOutcome, counts_due


def replay(plan: Plan, store: Store) -> Plan:
    """`plan`, which holds each raced run at its most, cut to the episodes that are due.

    The races are over once the store lacks nothing of the result.
    """
    if not any(run.rounds for run in plan.runs):
        return plan
    keys: dict[str, list[AnswerKey]] = {}

    def read(run: Run, span: Span) -> SpanOutcome | None:
        draws, task = run.cell.draws, plan.study.tasks[run.task]
        if (shard := ShardLog.recall(store, run.cell.address(span))) is None:
            return None
        if (address := draws.address(span)) not in keys:
            if store.inspect(address) is None:
                return None
            episodes = read_span(store, draws, span).episodes
            keys[address] = [AnswerKey.of(own.head, own.labels["queries"]) for own in episodes]
        answers, meters = zip(keys[address], shard.records, strict=True), shard.meters
        return SpanOutcome(
            [key.utility(draws.family, task.utility_name, own.predictions) for key, own in answers],
            [record.status for record in shard.records],
            [meters[episode].costs for episode in span.episodes] if span.metered else [],
        )

    return plan.with_episodes(counts_due(plan, read))
