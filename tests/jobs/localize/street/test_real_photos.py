import geopandas as gpd
import numpy as np
import pandas as pd
from scipy.spatial.distance import pdist


def test_kitti_is_localized_from_its_other_camera_and_other_places_are_not(region, data):
    folder = data / "street/kitti-06"
    region.ingest_photos(folder / "photos")
    assert region.build("street").complete
    rows = region.localize(*sorted(folder.glob("queries/*.jpg"))[::3])
    assert set(rows.status) == {"localized"}
    truth = pd.read_csv(folder / "truth_queries.csv").set_index("name").loc[rows.name]
    # Distances between queries are free of the map's offset and turn.
    found = rows.to_crs(crs := region.describe()["crs"]).get_coordinates().to_numpy()
    true = gpd.GeoSeries.from_xy(truth.lon, truth.lat, crs=4326).to_crs(crs).get_coordinates().to_numpy()
    assert np.ptp(pdist(found) / pdist(true)) < 0.03
    assert (np.linalg.norm(found - true, axis=1) < 2 * rows.sigma_m).all()

    strangers = [data / "street" / name for name in ("lund/05.jpg", "kitti-00/queries/000065.jpg", "panoramas/1.jpg")]
    assert set(region.localize(*strangers).status) == {"refused"}
