"""The built-in explainers and references of the benchmark. They are registered and run like third-party ones."""
