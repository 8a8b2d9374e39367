"""The jobs that fill the store. They supervise a worker, and import no torch."""
