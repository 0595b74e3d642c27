# `make docs` gathers the pages into docs_dir, and adds the API pages from the docstrings.
site_name: fastgssl
docs_dir: build/manual/pages
site_dir: build/manual/site
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false
validation:
  anchors: warn
  unrecognized_links: warn
