"""The whole service in a temporary folder: for `taggant demo`, the benchmarks and the tests."""
