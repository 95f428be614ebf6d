import time

from pcp_train.cli.progress import show_progress


def test_log_estimates_each_recurrence_of_a_task_separately(monkeypatch, capsys):
    clock = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    with show_progress() as progress:
        for step_seconds in 20, 60:
            for done in range(1, 5):
                clock[0] += step_seconds
                progress("Embedding [a]", done, 4)
    assert capsys.readouterr().err.splitlines() == [
        "Embedding [a]: 3 of 4, 0:00:20 left",
        "Embedding [a]: 4 of 4, done",
        "Embedding [a]: 3 of 4, 0:01:00 left",
        "Embedding [a]: 4 of 4, done",
    ]
