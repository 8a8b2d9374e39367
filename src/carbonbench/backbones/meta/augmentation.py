"""Random changes to the images of a dev episode. They draw from torch's generator for the CPU."""

import torch
from torch import Tensor
from torch.nn import functional

_QUARTER_TURN = torch.tensor([[0.0, -1.0], [1.0, 0.0]])
_MIRROR = torch.tensor([[-1.0, 0.0], [0.0, 1.0]])
# The eight ways to lay a square on itself.
SYMMETRIES = torch.stack([_QUARTER_TURN.matrix_power(n) for n in range(4)])
SYMMETRIES = torch.cat([SYMMETRIES, SYMMETRIES @ _MIRROR])


def augmented(images: Tensor, jitter: float, classes: Tensor | None) -> Tensor:
    """[images, channels, side, side], each under an affine map of its own.

    Each entry of a map, in half sides, is up to `jitter` off the identity's. Given the images'
    `classes`, each class is also turned or mirrored as a whole, which makes a new class of it.
    """
    maps = torch.eye(2, 3) + jitter * (2 * torch.rand(len(images), 2, 3) - 1)
    if classes is not None:
        drawn = torch.randint(len(SYMMETRIES), (int(classes.max()) + 1,))
        maps = SYMMETRIES[drawn[classes.cpu()]] @ maps
    grid = functional.affine_grid(maps.to(images), list(images.shape), align_corners=False)
    moved = functional.grid_sample(images, grid, padding_mode="border", align_corners=False)
    return torch.empty_like(images).copy_(moved)  # in the layout that they came in
