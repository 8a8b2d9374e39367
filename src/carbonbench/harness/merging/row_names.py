"""The user's own names for the tested rows. They are in no key, so the data is read for them."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from contextlib import suppress

from carbonbench.core.errors import UserError, listed
from carbonbench.core.inputs import Media
from carbonbench.core.store import Store
from carbonbench.core.text import comparable
from carbonbench.data.examples import Example
from carbonbench.data.items import Item, content_key
from carbonbench.data.loading import load
from carbonbench.data.own.row_names import row_names
from carbonbench.data.public.catalogue import catalogue
from carbonbench.data.settings import Dataset
from carbonbench.harness.jobs.data_jobs import read_pool
from carbonbench.results.records import RowNames
from carbonbench.study.data_specs import Pool
from carbonbench.study.plan import Plan


def named_rows(plan: Plan, store: Store) -> Iterator[RowNames]:
    """One for each pool of a user's own data."""
    tasks = defaultdict[str, list[str]](list)
    for name, task in plan.tasks.items():
        tasks[task.pool.key].append(name)
    for sharing in tasks.values():
        pool = plan.tasks[sharing[0]].pool
        if pool.dataset and pool.dataset.path not in catalogue():
            with suppress(UserError):  # The data has gone since the run began: the results stand.
                yield _named(pool, pool.dataset, read_pool(store, pool.key, "test"), sharing)


def _named(pool: Pool, dataset: Dataset, tested: list[Item], tasks: list[str]) -> RowNames:
    """Rows are matched by their content, so a file that has changed meanwhile misnames none."""
    data = load(dataset, pool.family, by_domain=pool.regime == "cross_domain" and not pool.source)
    heading, names = row_names(data, dataset)
    copies = defaultdict[Hashable, list[str]](list)
    for example, name in zip(data.examples, names, strict=False):
        copies[_content(example)].append(name)
    found = {item.id: listed(own, 5) for item in tested if (own := copies[_content(item)])}
    return RowNames(tasks=tasks, heading=heading, names=found)


def _content(row: Example | Item) -> Hashable:
    caption = comparable(row.input.text) if isinstance(row.input, Media) else ""
    return content_key(row.input), caption, row.label, row.target
