"""The data model of ripple-down rules, its compiled evaluation, and its text and JSON formats."""
