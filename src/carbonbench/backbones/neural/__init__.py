"""What every torch backbone shares: loading, kernels, FLOPs and `rotate`."""
