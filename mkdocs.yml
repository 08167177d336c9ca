site_name: kinhash
theme: readthedocs
nav:
  - index.md
  - Use:
      - data.md
      - recommender.md
      - cli.md
      - evaluation.md
  - Collaborate:
      - privacy.md
      - operating.md
      - serving.md
      - protocol.md
  - Methods:
      - ranking.md
      - papers.md
      - reproduction.md
      - hashing.md
  - Speed:
      - performance.md
      - scaling.md
  - Develop:
      - reference.md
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
