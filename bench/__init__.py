"""Wakeloop's benchmark, which `./dev bench` runs. docs/performance.md describes the method.

`workload`, `stopwatch`, `trial` and `peers/` also run in the peers' environment, so they import
nothing of Wakeloop's. With `--against`, the rows also run on an earlier commit, so they use only
what is public: the Python API, the command line, HTTP and the documented Redis keys.
"""
