# These need detectron2, so `test_environment.py` runs them in an interpreter that has it.
collect_ignore = ["detection"]
