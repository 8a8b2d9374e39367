"""A method that reads unlabelled inputs. tracks.yaml runs it."""

import numpy as np

from carbonbench import Method


class SoftKMeans(Method):
    """Class means, refined once by the unlabelled inputs."""

    needs = ("embed",)

    @classmethod
    def uses_unlabelled(cls, knobs):
        return True

    def adapt(self, support, seed):
        rows = self.backbone.embed(support.inputs + support.unlabelled)
        labelled, unlabelled = np.split(rows, [len(support.inputs)])
        sums = np.eye(len(support.classes))[support.labels].T @ labelled
        odds = np.exp(10 * unlabelled @ unit(sums).T)
        self.context.declare(flops=4 * rows.size * len(sums))
        return unit(sums + (odds / odds.sum(axis=1, keepdims=True)).T @ unlabelled)

    def evaluate(self, queries, means, seed):
        self.context.declare(flops=2 * len(queries.inputs) * means.size)
        return (self.backbone.embed(queries.inputs) @ means.T).argmax(axis=1)


def unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)
