from carbonbench.backbones.meta.learnable import LearnableHead

__all__ = ["LearnableHead"]
