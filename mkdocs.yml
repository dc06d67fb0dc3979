site_name: dawnsi
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false
extra_css: [style.css]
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
            show_root_heading: true
            show_root_full_path: false
            heading_level: 3
            members_order: source
            show_labels: false
            show_source: false
            show_bases: false
            docstring_options: {warnings: false}
nav:
  - index.md
  - Guides: [guide-deblur.md, guide-ct.md, problems.md]
  - Manual:
      - command-line.md
      - python.md
      - files.md
      - operators.md
      - noise.md
      - methods.md
      - general-models.md
      - error-bars.md
      - scaling.md
      - model-files.md
      - extending.md
      - reference.md
  - Background: [method.md, paper.md, reproduction.md, benchmarks.md]
