import numpy as np
from pydantic import BaseModel, PositiveFloat

from carbonbench import CanEmbed, Matrix, Method, Predictions, Queries, Support


class Centroids(Method[CanEmbed, Matrix]):
    needs = ("embed",)

    class Knobs(BaseModel):
        temperature: PositiveFloat = 0.1

    def adapt(self, support: Support, seed: int) -> Matrix:
        rows = self.backbone.embed(support.inputs)
        shares = np.eye(len(support.classes))[support.labels]
        self.context.declare(flops=2 * rows.size * len(support.classes))
        means: Matrix = (shares / shares.sum(axis=0)).T @ rows
        return means

    def evaluate(self, queries: Queries, state: Matrix, seed: int) -> Predictions:
        scores = self.backbone.embed(queries.inputs) @ state.T / self.knobs.temperature
        self.context.declare(flops=2 * len(scores) * state.size)
        return Predictions(scores.argmax(axis=1), scores)
