"""Rewrite rules, by subject."""
