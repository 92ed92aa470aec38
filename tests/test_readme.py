import re
import sys

import numpy as np

from t2r.cli import main
from tests.support import ROOT, write_records


def test_the_readme_s_own_model_checks_and_trains(tmp_path, monkeypatch):
    text = (ROOT / "README.md").read_text()
    for code, name in re.findall(r"```\w+\n(# (\S+)\n.*?)```", text, re.DOTALL):
        (tmp_path / name).write_text(code)
    (tmp_path / "data").mkdir()
    write_records(tmp_path / "data/a.tfrecord", [{"pose": np.ones(7), "action": np.ones(4)}] * 32)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    commands = re.findall(r"^    t2r (.*reach\.gin.*)$", text, re.MULTILINE)
    assert [main(command.split()) for command in commands] == [0, 0]
    assert list((tmp_path / "reach_run/export/latest").iterdir())


def test_every_link_between_pages_leads_somewhere():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    links = [
        (page, link) for page in pages for link in re.findall(r"\]\(([\w/]+\.md)", page.read_text())
    ]
    assert [link for page, link in links if not (page.parent / link).exists()] == []
