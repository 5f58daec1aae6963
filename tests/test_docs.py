import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
QUERIES = [query for page in PAGES for query in re.findall(r"```sql\n(select.*?)```", page.read_text(), re.DOTALL)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("query", QUERIES, ids=range(len(QUERIES)))
def test_example_queries_run(workspace, query):
    assert len(workspace.sql(query).columns) > 0


def test_every_view_is_documented_and_ready_for_qgis(workspace, stores):
    for name, description in stores.db.rows("schema.views"):
        assert description
        assert f"| `{name}` |" in (ROOT / "docs/sql.md").read_text()
        assert {"id", "region", "geom"} <= set(workspace.sql(f"select * from {name} limit 0").columns)
        assert workspace.sql(f"select count(*) = count(distinct id) as ok from {name}").ok[0]
        assert list(workspace.sql("select srid from geometry_columns where f_table_name = %s", [name]).srid) == [4326]
