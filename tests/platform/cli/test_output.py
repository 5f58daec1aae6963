import json
from collections import Counter

import pytest

from urbanloc.errors import InputError
from urbanloc.ingest.run import IngestReport
from urbanloc.platform.cli.outcomes import finish_ingest
from urbanloc.platform.cli.output import print_records, print_table


def test_numbers_line_up_at_their_points_and_a_long_last_cell_widens_only_its_own_line(capsys):
    print_table(("name", "metres", "why"), [("a", 12.5, None), ("東京", -0.0, "x" * 50), ("c", 0.125, {"on": None})])
    assert capsys.readouterr().out.splitlines() == [
        "name  metres  why",
        "----  ------  --------------------",
        "a     12.5",
        "東京   0      " + "x" * 50,
        'c      0.125  {"on": null}',
    ]


def test_a_list_shows_no_empty_column_but_its_json_has_them_all(capsys):
    for as_json in (False, True):
        print_records([{"id": 1, "error": None, "options": {}}], as_json, "", json_only=["options"])
    assert capsys.readouterr().out.splitlines() == ["id", "--", " 1", '[{"id": 1, "error": null, "options": {}}]']


def test_an_ingests_json_holds_what_a_script_may_rely_on(capsys):
    finish_ingest(IngestReport(Counter(added=2)), as_json=True)
    expected = {"counts": {"added": 2}, "problems": [], "warnings": [], "held": [], "complete": True}
    assert json.loads(capsys.readouterr().out) == expected


def test_a_mistyped_status_is_not_an_empty_list_of_jobs(workspace):
    with pytest.raises(InputError, match="succeeded"):
        workspace.jobs.list(status="done")
