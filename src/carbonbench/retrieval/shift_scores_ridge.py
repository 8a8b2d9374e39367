from carbonbench.retrieval.shift_scores import LeaveOneOut

__all__ = ["LeaveOneOut"]
