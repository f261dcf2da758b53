"""`ppl` beside its peers. To add a benchmark, write a module with `rows(folder)` and name it in `__main__.SUITES`."""
