from carbonbench.methods.common.losses import regulariser_of

__all__ = ["regulariser_of"]
