from carbonbench.core.simulator_settings import MODELS, SHARPNESS, VECTORS, Simulation

__all__ = ["MODELS", "SHARPNESS", "VECTORS", "Simulation"]
