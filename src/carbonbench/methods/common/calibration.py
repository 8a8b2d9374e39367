from carbonbench.methods.common.voters import log_softmax

__all__ = ["log_softmax"]
