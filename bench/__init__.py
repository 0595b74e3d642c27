"""The project's own benchmarks, targets and table writers. The harness is `fastgssl.bench`."""

from fastgssl.bench.contender_files import keep_first_import_paths

keep_first_import_paths()
