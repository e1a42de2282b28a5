"""Attention, with no matrix of scores."""
