import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_python_example_prints_what_it_says(tmp_path, monkeypatch, capsys):
    code = re.search(r"```python\n(.*?)```", (ROOT / "docs/python-api.md").read_text(), re.DOTALL)[1]
    monkeypatch.chdir(tmp_path)
    exec(code, {})
    assert capsys.readouterr().out.strip() == code.rpartition("# ")[2].strip()


def test_links_lead_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for target, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
            linked = page.parent / (target or page.name)
            assert linked.exists(), f"{page.name}: {target}"
            assert not anchor or f"# {anchor}\n" in re.sub(r"(?<=\w) ", "-", linked.read_text().lower()), anchor
