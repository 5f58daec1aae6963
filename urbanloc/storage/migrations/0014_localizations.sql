-- Every answer that `localize` gave. No stage reads it.
create table localization (
    id bigint generated always as identity primary key,
    region_id integer not null references region on delete cascade,
    localized_at timestamptz not null default now(),
    name text not null,
    status text not null check (status in ('localized', 'refused')),
    reason text,
    method text,
    lon float8,
    lat float8,
    alt float8,
    heading float8,
    pitch float8,
    roll float8,
    sigma_m float8,
    sigma_z_m float8,
    sigma_deg float8,
    seconds float8,
    gps_error_m float8,
    gps_error_z_m float8,
    buildings text,
    -- A job's process names itself in this setting.
    job_id integer references job on delete set null default nullif(current_setting('urbanloc.job', true), '')::integer,
    geom geometry(PointZ, 4326) generated always as (st_setsrid(st_makepoint(lon, lat, alt), 4326)) stored
);
create index on localization (region_id);
create index on localization (job_id) where job_id is not null;
create index on localization using gist (geom);
create index on localization using gist ((geom::geography));

create view public.localizations as
select
    localization.id, region.name as region, localization.name, localized_at, status, reason, method, geom,
    heading, pitch, roll, sigma_m, sigma_z_m, sigma_deg, seconds, gps_error_m, gps_error_z_m, buildings
from localization
join region on region.id = region_id;

comment on view public.localizations is 'Every answer of `localize`: a row for each photo, each time that it was asked.';
comment on column public.localizations.status is 'localized or refused.';
comment on column public.localizations.reason is 'Why the photo was refused.';
comment on column public.localizations.method is 'The method that gave the pose, or all those that refused.';
comment on column public.localizations.geom is 'The camera. Null for a refused photo.';
comment on column public.localizations.sigma_m is 'The root of the trace of the covariance of the 3D position.';
comment on column public.localizations.sigma_deg is 'The root of the trace of the covariance of the attitude.';
comment on column public.localizations.gps_error_m is 'How far the photo''s own GPS fix lies from the pose, horizontally.';
comment on column public.localizations.gps_error_z_m is 'The photo''s own altitude, less that of the pose.';
comment on column public.localizations.buildings is
    'The ids of the buildings that a street photo was recognized by, separated by spaces, the best seen first.';
