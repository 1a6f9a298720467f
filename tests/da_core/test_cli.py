import io
import os

from da_core import cli


def speak() -> str:
    return "a table"


def test_a_reader_that_has_left_is_no_error(monkeypatch, capsys):
    reader, writer = os.pipe()
    os.close(reader)
    with io.TextIOWrapper(io.FileIO(writer, "w"), write_through=True) as pipe, monkeypatch.context() as patch:
        patch.setattr("sys.stdout", pipe)
        assert cli.run("tool", "", [speak], ["speak"]) == 141
    assert not capsys.readouterr().err
