"""Utilities that do not depend on environments: validation, settings, files, plugins, seeds and statistics."""
