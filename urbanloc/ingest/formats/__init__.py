"""General file formats, which several readers share: text, tables, JSON and vector files."""
