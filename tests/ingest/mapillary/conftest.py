from tests.jobs.inventory.conftest import lonlat, put_object, service, town  # noqa: F401
