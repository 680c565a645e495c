"""Findings that a project has accepted for now, so that only new ones fail a run."""
