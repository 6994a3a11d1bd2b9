"""Versions, model wheels and project templates."""
