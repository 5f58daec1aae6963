"""The one table of sensor priors: how far each sensor is trusted where a photo does not say. Each is one sigma."""

from typing import NamedTuple


class SensorPriors(NamedTuple):
    gnss_m: float = 5.0  # Along each horizontal axis, for a consumer receiver among buildings.
    gnss_m_per_dop: float = 3.0  # This is the range error of a single-frequency receiver.
    gnss_vertical_ratio: float = 1.5  # Heights are worse than positions, since all satellites are above the horizon.
    exact_m: float = 0.1  # A fix that is stated to be this good comes from RTK or a survey, and is held.
    exact_deg: float = 0.5  # An attitude that is stated to be this good comes from an inertial system.
    gnss_search_ratio: float = 3.0  # A search widens `gnss_m` by this, since a lone fix may be an outlier.
    compass_deg: float = 20.0  # Cars and railings deflect a phone's magnetometer.
    magnetic_compass_deg: float = 30.0  # With no position, the declination cannot be taken off either.
    track_deg: float = 45.0  # The direction of travel, along which most cameras look, but not all.
    inclinometer_deg: float = 3.0  # The carrier's own acceleration disturbs the measured pitch and roll.
    gimbal_heading_deg: float = 10.0  # A drone flies clear of the iron that deflects a compass in a street.
    gimbal_tilt_deg: float = 0.6  # A gimbal is levelled by gyroscopes.
    barometer_m: float = 1.0  # A drone's barometer drifts by about this in one flight.
    mapillary_sfm_m: float = 1.5  # Mapillary's computed positions average the fixes of many photos.
    mapillary_sfm_deg: float = 1.0  # Its computed attitudes come from bundle adjustment.
    mapillary_compass_deg: float = 45.0  # Its raw heading is often only the direction of travel.


SENSORS = SensorPriors()

LENS_SIGMAS = {
    "given": (0.003, 0.002, 0.002),  # A calibration drifts a little with temperature and focus.
    "exif": (0.03, 0.05, 0.05),  # EXIF rounds the 35 mm focal length to a millimetre, and states no distortion.
    "guess": (0.3, 0.2, 0.1),  # Two sigmas span the lenses from an action camera's to a normal one.
}
"""By the calibration's source, the sigmas of the focal length's logarithm, k1 and k2. None has a unit."""
GUESSED_CENTER_SIGMA = 0.02  # In focal lengths. Video is cropped from its sensor, and not always about the middle.
PRINCIPAL_POINT_SIGMA = 0.005  # In focal lengths, since a sensor is mounted a few pixels off the optical axis.
