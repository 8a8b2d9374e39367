from carbonbench.methods.common.meta import MetaTrain

__all__ = ["MetaTrain"]
