from benchmarks.cli import dispatch

dispatch(__package__)
