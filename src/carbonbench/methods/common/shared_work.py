from carbonbench.methods.common.live_gate import shares_pass

__all__ = ["shares_pass"]
