import os

import hypothesis

from tests.support.programs import SCRIPTS

# Tests run side by side, and start `torchrun` and others from this environment by name.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["PATH"] = f"{SCRIPTS}{os.pathsep}{os.environ['PATH']}"

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")
