import jinja2

TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True, lstrip_blocks=True
)
TEMPLATES.filters |= {
    "number": lambda value, digits=0: "" if value is None else f"{value:,.{digits}f}",
    "day": lambda moment: f"{moment:%Y-%m-%d}" if moment else "",
    "words": lambda name: name.replace("_", " "),
}
