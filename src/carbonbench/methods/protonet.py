"""Prototypical networks (Snell et al., 2017): the class whose mean embedding is nearest."""

from typing import TYPE_CHECKING

from carbonbench.methods.common.meta import MetaMethod

if TYPE_CHECKING:
    from torch import Tensor


class ProtoNet(MetaMethod["Tensor"]):
    version = 1
    needs_classes = True

    def fit(self, support: "Tensor", targets: "Tensor") -> "Tensor":
        import torch

        with torch.no_grad():
            return self.prototypes(self.network.embed(support), targets)

    def logits(self, queries: "Tensor", fitted: "Tensor") -> "Tensor":
        return -self.squared_distances(self.network.embed(queries), fitted)

    def learning_logits(self, support: "Tensor", targets: "Tensor", queries: "Tensor") -> "Tensor":
        import torch

        rows = self.network.embed(torch.cat([support, queries]), learning=True)
        known, asked = rows.split([len(support), len(queries)])
        return -self.squared_distances(asked, self.prototypes(known, targets))

    def prototypes(self, features: "Tensor", targets: "Tensor") -> "Tensor":
        """[questions, options, width]. An option with no example gets the mean of all rows."""
        shares = targets.flatten(1) + (targets.flatten(1).sum(0) == 0)
        means = self.network.product((shares / shares.sum(0)).T, features.T)
        return means.unflatten(0, targets.shape[1:])

    def squared_distances(self, features: "Tensor", prototypes: "Tensor") -> "Tensor":
        """By |x|^2 - 2 x.p + |p|^2, which holds no tensor of rows x options x width."""
        products = self.network.product(features, prototypes.flatten(0, 1))
        lengths = features.square().sum(1)[:, None, None] + prototypes.square().sum(2)
        return lengths - 2 * products.unflatten(1, prototypes.shape[:2])
