from carbonbench.core.simulator_settings import MODELS, SHARPNESS, Simulation

__all__ = ["MODELS", "SHARPNESS", "Simulation"]
