"""What is otherwise downloaded at first use, for an image or for a machine that will have no connection."""

from collections.abc import Iterator


def fetch(detector: str | None = None, learned: bool = False) -> Iterator[str]:
    """Download and load each program and model, and yield its name. `learned` adds ALIKED and LightGlue."""
    from urbanloc.ingest.rasters import pdal
    from urbanloc.ingest.video import telemetry
    from urbanloc.jobs.settings import parse_settings
    from urbanloc.jobs.stages import detect, verify
    from urbanloc.storage import embedded, programs
    from urbanloc.vision.models.backbone import backbone
    from urbanloc.vision.models.weights import DINOV2, detector_weights, has_xfeat

    settings = parse_settings({"detector": detector} if detector else {})
    for name, program in (("postgis", embedded), ("pdal", pdal), ("exiftool", telemetry)):
        programs.installed(name, program.PACKAGES)
        yield name
    backbone()
    yield DINOV2.name
    if has_xfeat():
        yield "XFeat and LighterGlue"
    if settings.detector != "none":
        detect.load_detector(settings.detector, settings.classes, detector_weights(settings.detector).identity())
        yield settings.detector
        verify.load_verifier(settings.verifier, settings.classes)
        yield settings.verifier
    if learned:
        from urbanloc.vision.models.learned import aliked, lightglue

        aliked("")
        lightglue()
        yield "ALIKED and LightGlue"
