import pytest

from softsensor.cli.main import run


@pytest.mark.parametrize("command", ["predict", "export", "check", "retrain"])
def test_a_folder_without_a_sensor_is_refused(command, tmp_path, capsys):
    words = [command, f"sensor={tmp_path}", *["process=new.csv"] * (command != "export")]
    assert run(words) == 1 and "holds no sensor" in capsys.readouterr().err
    (tmp_path / "c4").mkdir()
    (tmp_path / "c4" / "sensor.safetensors").touch()
    assert run(words) == 1 and "several sensors" in capsys.readouterr().err


def test_report_refuses_a_check(tmp_path, capsys):
    (tmp_path / "metrics.json").write_text('{"health": "healthy"}')
    assert run(["report", str(tmp_path)]) == 1 and "is a check" in capsys.readouterr().err
