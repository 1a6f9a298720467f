"""What the adaptation methods share. Importing the package loads no heavy library; its modules do."""

from da_core.errors import InputError
from da_core.method import AnyPath, Method, Options

__all__ = ["AnyPath", "InputError", "Method", "Options"]
