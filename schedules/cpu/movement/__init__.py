"""Templates that only move elements."""
