site_name: kinhash
theme: readthedocs
nav:
  - index.md
  - Walk-throughs:
      - shop.md
      - choosing-services.md
      - federation.md
  - Reference:
      - data.md
      - lists.md
      - cli.md
      - evaluation.md
      - serving.md
      - operating.md
      - privacy.md
      - scaling.md
      - reference.md
      - glossary.md
  - Methods:
      - ranking.md
      - values.md
      - sharing.md
      - protocol.md
      - papers.md
      - reproduction.md
      - hashing.md
      - performance.md
  - Develop:
      - architecture.md
      - contributing.md
validation:
  anchors: warn
  omitted_files: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            inherited_members: true
