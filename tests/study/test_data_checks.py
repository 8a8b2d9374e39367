"""A check of data that passed is remembered, under the names that older stores have."""

from carbonbench.core.store import Store
from carbonbench.harness.launching import preparation
from carbonbench.study.garbage import unused_files
from carbonbench.study.plan import Plan


def test_gc_drops_only_the_checks_that_no_plan_needs(project):
    outdated = project.plan().tasks["tickets"].data_check
    project.task["shots"] = 1
    project.study["methods"] = {"protonet": {"backbone": "identity", "meta_train": {"ways": 2}}}
    project.write(
        "tickets.csv", "a,b,label\n" + "".join(f"{i},{-i},c{i % 4}\n" for i in range(200))
    )
    plan, store = project.plan(), Store()
    preparation.freeze(plan, store)
    [training] = plan.trainings.values()
    assert store.read(f"specs/{training.key}")["census"] == training.data_check
    assert len(store.addresses("census")) == 3
    assert unused_files(store, [Plan.frozen(plan.folder)]) == [store.path(outdated)]
