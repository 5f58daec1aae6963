from urbanloc.errors import UnavailableError
from urbanloc.jobs.outage import Outage


def test_each_cause_of_an_outage_is_logged_once(caplog):
    outage = Outage()
    for message in ("Lost the connection (reset).", "Lost the connection (closed).", "The store does not answer."):
        outage.endure(UnavailableError(message))
    assert [message.split(".")[0] for message in caplog.messages] == [
        "Lost the connection (reset)",
        "The store does not answer",
    ]
