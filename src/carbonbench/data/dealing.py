from carbonbench.data.items import Pools

__all__ = ["Pools"]
