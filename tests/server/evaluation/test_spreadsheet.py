import csv

from sensecert.evaluation.records import Record
from sensecert.evaluation.report import write_csv
from sensecert.evaluation.trials import Trial
from sensecert.evaluation.variants import Verdict
from sensecert.threat import Threat


def test_names_stay_text(tmp_path):
    risky = ["=1+1", "+1", "-1", "@a", "\t=1", "007", "1e5", "2024-01-02", "MARCH1", "Sep-2", "TRUE", "'a"]
    plain = ["stop", "speed_50", 'arrêt, "x"', "/data/007.png"]
    names = risky + plain
    records = [Record(row, name, name, None) for row, name in enumerate(names)]
    write_csv(tmp_path / "r.csv", [Trial(Threat(), records, {"v": [Verdict(name, 0.5) for name in names]})])
    assert (tmp_path / "r.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    with (tmp_path / "r.csv").open(encoding="utf-8-sig", newline="") as file:
        _, *rows = csv.reader(file)
    assert [row[1:4] for row in rows] == [[cell] * 3 for cell in [f"'{name}" for name in risky] + plain]
