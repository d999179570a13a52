site_name: sensecert
use_directory_urls: false # so that site/index.html can be browsed without a server

nav:
  - Home: index.md
  - tutorial.md
  - concepts.md
  - Guides:
      - guides/models.md
      - guides/certify.md
      - guides/threats.md
      - guides/serve.md
      - guides/evaluate.md
      - guides/train.md
      - guides/rules.md
      - guides/parts.md
      - guides/segment.md
      - guides/deploy.md
      - guides/monitor.md
  - Reference:
      - reference/cli.md
      - reference/pipeline.md
      - reference/data.md
      - reference/python.md
      - reference/grpc.md
      - reference/rules.md
  - Proofs:
      - proofs/certificate.md
      - proofs/markov-logic.md
      - proofs/worlds.md
      - proofs/paths.md
      - proofs/stickers.md
      - proofs/masks.md
      - proofs/soft-logic.md
  - results.md
  - verified.md
  - contributing.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # the site fetches nothing from other hosts
  features: [content.code.copy, navigation.sections, navigation.footer]

extra_css: [style.css]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [server, reasoning, sensors_export]
          options:
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_attribute_values: false
            show_bases: false
            show_labels: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            filters: ["!^_"]

markdown_extensions:
  - attr_list
  - mkdocs-click
  - pymdownx.highlight
  - pymdownx.snippets: {check_paths: true}
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}
