alter table localization add column side_tilt float8;
update localization set side_tilt = 0 where status = 'localized';

create or replace view public.localizations as
select
    localization.id, region.name as region, localization.name, localized_at, status, reason, method, geom,
    heading, pitch, roll, sigma_m, sigma_z_m, sigma_deg, seconds, gps_error_m, gps_error_z_m, buildings, side_tilt
from localization
join region on region.id = region_id;

comment on column public.localizations.side_tilt is
    'Degrees by which a nadir photo looks to its right, after heading and pitch. 0 for any other photo.';
