import json
from typing import Any

from urbanloc.errors import InputError
from urbanloc.ingest.stored import Stored, read_whole


def read_json(file: Stored, max_bytes: int) -> Any:
    data = read_whole(file, max_bytes)
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file} is not valid JSON in UTF-8: {error}.") from None
