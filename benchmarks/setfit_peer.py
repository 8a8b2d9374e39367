"""The setfit package on one episode."""

import contextlib
import io
import logging
import tempfile
from collections.abc import Callable, Sequence
from typing import Any

import datasets
import numpy as np
import setfit
import torch
from sentence_transformers import SentenceTransformer
from sklearn.linear_model import LogisticRegression
from torch.utils.data import BatchSampler, SequentialSampler

from carbonbench.backbones.tuning.training import ContrastPair
from carbonbench.core.types import Support

datasets.disable_progress_bars()
logging.getLogger("setfit").setLevel(logging.ERROR)


class SetFitPackage:
    def __init__(self, folder: str) -> None:
        self._body = SentenceTransformer(folder, device="cpu")
        self._pretrained = {name: w.clone() for name, w in self._body.state_dict().items()}
        self._output = tempfile.TemporaryDirectory()

    def episode(
        self,
        support: Support,
        queries: list[str],
        pairs: Sequence[ContrastPair] = (),
        **settings: Any,
    ) -> Callable[[], np.ndarray]:
        """Sets up a trainer, and returns the work: training, then the queries' logits.

        Given `pairs`, it takes them in order with no dropout or weight decay.
        """
        self._body.load_state_dict(self._pretrained)
        model = setfit.SetFitModel(self._body, LogisticRegression())
        arguments = setfit.TrainingArguments(
            output_dir=self._output.name,
            # By default it would start CodeCarbon's online tracker, which contacts other hosts.
            report_to="none",
            save_strategy="no",
            logging_strategy="no",
            show_progress_bar=False,
            **settings | ({"l2_weight": 0.0} if pairs else {}),
        )
        table = datasets.Dataset.from_dict({"text": support.inputs, "label": support.labels})
        trainer = setfit.Trainer(model=model, args=arguments, train_dataset=table)
        if pairs:
            self._dictate(trainer, support.inputs, pairs)

        def work() -> np.ndarray:
            with (
                contextlib.redirect_stdout(io.StringIO()),
                contextlib.redirect_stderr(io.StringIO()),
            ):
                trainer.train()
            return model.model_head.decision_function(model.encode(queries))

        return work

    def _dictate(self, trainer: Any, texts: list[str], pairs: Sequence[ContrastPair]) -> None:
        rows = [{"sentence_1": texts[a], "sentence_2": texts[b], "label": y} for a, b, y in pairs]
        given = datasets.Dataset.from_list(rows), trainer.args.loss(self._body)
        trainer.get_dataset = lambda *_, **__: given
        trainer.st_trainer.args.batch_sampler = lambda dataset, batch_size, **_: BatchSampler(
            SequentialSampler(dataset), batch_size, drop_last=False
        )
        for module in self._body.modules():
            if isinstance(module, torch.nn.Dropout):
                module.p = 0.0
