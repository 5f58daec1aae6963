from tests.jobs.inventory.test_additions import mark


def test_an_object_is_added_over_http(service, town):
    path, marks = f"/regions/{town.name}/objects", [mark(3), mark(4)]
    reply = service.post(path, json={"class": "traffic_light", "marks": marks, "reviewer": "survey"})
    assert reply.status_code == 201
    assert town.layer("objects").set_index("id")["class"][reply.json()["id"]] == "traffic_light"
    assert service.post(path, json={"class": "trafic_light", "marks": marks}).status_code == 400
    assert town.layer("reviews").action.tolist() == ["add"]
