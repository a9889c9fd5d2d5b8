import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from taggant.errors import InvalidInput
from taggant.inputs.tables import as_csv
from taggant.service.selling.buyers import buyers_in_csv

NAMES = ["Müller GmbH", "Acme, Inc.", "007"]
AS_SAVED = {
    "clean": 'name\nMüller GmbH\n"Acme, Inc."\n007\n',
    "BOM and CRLF": '\ufeffname\r\nMüller GmbH\r\n"Acme, Inc."\r\n007\r\n',
    "old Mac": 'name\rMüller GmbH\r"Acme, Inc."\r007',
    "semicolons": "Name;City\nMüller GmbH;Bonn\nAcme, Inc.;Reno\n007;\n",
    "tabs": "City\tNAME\nBonn\tMüller GmbH\nReno\tAcme, Inc.\n\t007\n",
    "empty rows": '\n,\nname,city\n\nMüller GmbH,\n,\n"Acme, Inc.",\n007,\n,\n',
    "title row": "Buyers 2027;\n;\nName;City\nMüller GmbH;\nAcme, Inc.;\n007;\n",
    "a title that could be a heading": "Customer;\nName;City\nMüller GmbH;\nAcme, Inc.;\n007;\n",
    "separator line": "sep=;\nname;city\nMüller GmbH;\nAcme, Inc.;\n007;\n",
    "spaces": ' name , city\n Müller  GmbH , Bonn\n "Acme, Inc.", Reno\n007 ,\n',
}


@pytest.mark.parametrize("form", AS_SAVED)
def test_a_list_as_people_save_it_gives_the_same_names(form):
    assert buyers_in_csv(AS_SAVED[form].encode(), "buyers.csv")[0] == NAMES


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("name\nA\nMüller\n".encode("cp1252"), "line 3: this is not UTF-8"),
        ("name\nA\n".encode("utf-16"), "line 1: this is not UTF-8"),
        (b"A\nB\n", "line 1: there is no header"),
        (b"name\nAcme, Inc.\n", "line 2: more cells"),
        (b"name,city\nA,Bonn\n,Reno\n", "line 3: the name is empty"),
        (b"name\nAcme\n\nACME\n", "line 4: 'ACME' is on line 2 too"),
        (b'name\nA\n"B\nC\nD\n', "line 3: a quote is never closed"),
        (b"name\n----\nA\n", "line 2: '----' has no letter"),
        (b"name\n", "no rows"),
    ],
)
def test_a_doubtful_list_names_the_line_and_cause(data, cause):
    with pytest.raises(InvalidInput, match=cause):
        buyers_in_csv(data, "buyers.csv")


@given(st.text(st.characters(exclude_categories=["Cs"])) | st.sampled_from(["=1+1", "@SUM(A1)", "-2", "\t=1"]))
def test_exported_text_is_never_a_formula(name):
    _, (cell,) = csv.reader(io.StringIO(as_csv([{"name": name}]).decode("utf-8-sig"), newline=""))
    assert cell in (name, f"'{name}") and not cell.startswith(tuple("=+-@\t\r"))
