"""Reinforcement learning in JAX."""
