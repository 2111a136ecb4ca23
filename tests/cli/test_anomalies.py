"""What the commands print for an anomaly model, and for an unknown class."""

import csv
import json

import numpy as np
from machine import vibration, write_log
from support import FIXTURES


def test_the_commands_go_from_a_healthy_log_to_verdicts(cli):
    write_log("healthy.csv", vibration(3000))
    write_log("today/a.csv", vibration(40, 1))
    write_log("today/b.csv", vibration(40, 2, rattle=0.5))
    trained = cli("train --task anomaly --data healthy.csv --window 40 --false-alarms 2% --out r")
    assert "takes the spectrum" in trained.err and "test false alarms" in trained.out
    assert cli("export r --out m.safetensors").status == 0
    found = json.loads(cli("predict m.safetensors today --json").out)["predictions"]
    assert [row["anomalous"] for row in found] == [False, True]
    assert found[0]["score"] < found[1]["score"]
    _, rattling = csv.DictReader(cli("predict m.safetensors today --csv").out.splitlines())
    assert rattling["anomalous"] == "true" and rattling["causes"].startswith("y ")
    assert "false alarms 50.0% on 2 examples" in cli("evaluate r --data today").out
    assert "2% of held-out normal examples" in cli("info r").out


def test_an_unknown_class_is_null_in_json_and_empty_in_csv(cli):
    np.save("rows.npy", [[4.0, 4.0], [4.0, 1e6]])
    predict = f"predict {FIXTURES}/v4/unknown-table.safetensors rows.npy"
    found = json.loads(cli(f"{predict} --json").out)["predictions"]
    assert [row["class"] for row in found] == ["high", None]
    assert [row["class"] for row in csv.DictReader(cli(f"{predict} --csv").out.splitlines())][
        1
    ] == ""
    assert "(unknown)" in cli(predict).out
