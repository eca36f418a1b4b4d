site_name: cavok
site_description: Multi-agent RL environments, and explainers whose claims are checked
# Pages then open from the file system, without a server.
use_directory_urls: false

theme:
  name: material
  font: false
  features: [navigation.sections, navigation.footer, content.code.copy]

markdown_extensions:
  - tables
  - toc: {permalink: true, toc_depth: 3}
  - pymdownx.highlight
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: google
            heading_level: 3
            show_root_heading: true
            show_source: false
            separate_signature: true
            members_order: source
            filters: ["!^_"]

nav:
  - index.md
  - tutorial.md
  - concepts.md
  - Environments:
      - environments/sector.md
      - environments/scenarios.md
      - environments/free-flight.md
      - environments/shepherd.md
      - environments/herding.md
      - environments/flight.md
      - environments/custom-environment.md
  - Training:
      - training/recipes.md
      - training/checkpoints.md
      - training/repair.md
      - training/dqn.md
      - training/rllib-command.md
      - training/clusters.md
      - training/external-algorithms.md
  - Explainers:
      - explainers/decisions.md
      - explainers/viewer.md
      - explainers/trees.md
      - explainers/contributions.md
      - explainers/rules.md
      - explainers/fusion.md
      - explainers/ripple.md
      - explainers/benchmark.md
      - explainers/external-policies.md
  - Safety:
      - explainers/audit.md
      - explainers/shield.md
      - explainers/compare.md
  - Reference:
      - reference/api.md
      - reference/cli.md
      - reference/formats.md
      - reference/plugins.md
      - reference/statistics.md
  - Results:
      - results/speed.md
      - results/papers.md
      - results/separation.md
      - results/explanations.md
      - results/trees.md
      - results/audit.md
      - results/shield.md
      - results/free-flight.md
      - results/shepherding.md
      - results/herding.md
      - results/flight.md
      - results/benchmark.md
      - results/examples.md
