"""Gymnasium, TF-Agents and tensor environments."""
