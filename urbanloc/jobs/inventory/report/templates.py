import jinja2


def _number(value: float | None, digits: int = 0) -> str:
    return "" if value is None else f"{value:,.{digits}f}"


TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True, lstrip_blocks=True
)
TEMPLATES.filters["number"] = _number
TEMPLATES.filters["day"] = lambda moment: f"{moment:%Y-%m-%d}" if moment else ""
TEMPLATES.filters["words"] = lambda name: name.replace("_", " ")
