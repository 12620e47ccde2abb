import os

from hypothesis import settings

os.environ["FLUQLITE_OFFLINE"] = "1"

settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")
