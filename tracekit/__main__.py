import runpy

runpy.run_module("tracekit_cli", run_name="__main__")
