from carbonbench.episodes.simulator import SimulatedDev

__all__ = ["SimulatedDev"]
