site_name: undertow
site_description: Automatic differentiation of the NumPy code you already have
site_dir: build/site
strict: true
theme:
  name: readthedocs
  highlightjs: false
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            show_root_heading: true
            show_source: false
            show_bases: false
            members_order: __all__
nav:
  - index.md
  - tutorial.md
  - Guides:
      - from-jax.md
      - troubleshooting.md
      - matrices.md
      - taylor.md
      - rules.md
      - backends.md
      - ode.md
      - solvers.md
      - nn.md
      - sphere.md
  - Reference:
      - operators.md
      - values.md
      - pandas.md
      - conventions.md
      - supported.md
      - api.md
  - Project:
      - performance.md
      - packages.md
      - architecture.md
      - contributing.md
