site_name: boldsam
site_description: Neural networks whose weights are single bits
site_dir: build/site
strict: true
use_directory_urls: false # So that the site opens from a folder, with no server.

theme:
  name: material
  font: false # Web fonts would come from another host.
  features: [content.code.copy, navigation.sections, navigation.footer]

hooks: [docs/site_hooks.py]
exclude_docs: |
  *.py
  __pycache__/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            filters: ["!^_"]
            inherited_members: true
            members_order: [__all__, source]
            merge_init_into_class: true
            separate_signature: true
            show_attribute_values: false
            show_bases: false
            show_if_no_docstring: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            heading_level: 1

nav:
  - index.md
  - Tutorial:
      - tutorial/first-model.md
      - tutorial/own-images.md
  - Guides:
      - guides/training.md
      - guides/reports.md
      - guides/budgets.md
      - guides/teachers.md
      - guides/callbacks.md
      - guides/data.md
      - guides/images.md
      - guides/sound.md
      - guides/wake-words.md
      - guides/series.md
      - guides/tables.md
      - guides/anomalies.md
      - guides/unknown.md
      - guides/splits.md
      - guides/augmentation.md
      - guides/own-models.md
      - guides/optimizers.md
      - guides/choosing-k.md
      - guides/trainers.md
      - guides/devices.md
      - guides/deployment.md
      - guides/microcontrollers.md
      - guides/robustness.md
      - guides/flatness.md
      - guides/certificates.md
      - guides/posteriors.md
      - guides/comparing.md
  - Reference:
      - reference/glossary.md
      - reference/recipe-keys.md
      - reference/models.md
      - reference/method.md
      - reference/bounds.md
      - reference/names.md
      - reference/run-format.md
      - reference/packed-format.md
  - Results:
      - results/budgets.md
      - results/inputs.md
      - results/wake-words.md
      - results/anomalies.md
      - results/reports.md
      - results/accuracy.md
      - results/claims.md
      - results/probes.md
      - results/faults.md
      - results/robustness.md
      - results/choosing-k.md
      - results/flatness.md
      - results/certificates.md
      - results/posteriors.md
      - results/training-speed.md
      - results/scaling.md
      - results/inference-speed.md
      - results/microcontrollers.md
