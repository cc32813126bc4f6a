"""Only forwards: a server of the first release starts its background merges by this name."""

from runpy import run_module

if __name__ == "__main__":
    run_module("orchestrator.operations.merge.background", run_name="__main__")
