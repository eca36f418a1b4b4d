"""The scenario schema, its file readers, and the airspace that a scenario gives each sub-environment."""
