-- What one tile makes of its detections, in its halo too. Disposable: identity is in `object`.
create table candidate (
    id bigint generated always as identity primary key,
    result_id bigint not null references result on delete cascade,
    class text not null,
    label text not null,
    x float8 not null,
    y float8 not null,
    geom geometry(PointZ, 4326) not null,
    inset_m float8 not null, -- How far inside its tile it stands; negative in the halo.
    sigma_m float8 not null,
    confidence float8 not null,
    width_m float8,
    depth_m float8,
    height_m float8,
    above_ground_m float8,
    facing float8,
    detections bigint[] not null,
    changes jsonb not null default '{}' -- `appeared`, `moved` and `gone`, each with the columns of `change`.
);
create index on candidate (result_id);

-- No build deletes a row: an object that loses its evidence is withdrawn, and keeps its id should it come back.
create table object (
    id bigint generated always as identity primary key,
    region_id integer not null references region on delete cascade,
    status text not null check (status in ('present', 'gone', 'merged', 'withdrawn')),
    merged_into bigint,
    unit_id bigint, -- The tile whose candidate it is.
    class text not null,
    label text not null,
    x float8 not null,
    y float8 not null,
    geom geometry(PointZ, 4326) not null,
    sigma_m float8 not null,
    confidence float8 not null,
    width_m float8,
    depth_m float8,
    height_m float8,
    above_ground_m float8,
    facing float8,
    sightings integer not null,
    first_seen timestamptz,
    last_seen timestamptz
);
create index on object (unit_id);
create index on object (merged_into) where merged_into is not null;
create index on object (region_id, class);
create index on object using gist (point(x, y));
create index on object using gist (geom);
create index on object using gist ((geom::geography));

create table sighting (
    detection_id bigint primary key references detection on delete cascade,
    object_id bigint not null references object on delete cascade
);
create index on sighting (object_id);

create table change (
    id bigint generated always as identity primary key,
    region_id integer not null references region on delete cascade,
    object_id bigint not null references object on delete cascade,
    build_id bigint not null,
    built_at timestamptz not null default statement_timestamp(),
    kind text not null check (kind in ('appeared', 'moved', 'gone', 'found')),
    class text not null,
    label text not null,
    geom geometry(PointZ, 4326) not null,
    from_lon float8,
    from_lat float8,
    distance_m float8,
    before_at timestamptz,
    after_at timestamptz
);
create index on change (object_id);
create index on change (region_id, build_id);
create index on change using gist (geom);
create index on change using gist ((geom::geography));

create view public.sightings as
select
    detection.id, region.name as region, sighting.object_id, image.id as image_id, image.name as image,
    image.captured_at, detection.label, detection.score,
    (box[1] * image.width)::float4 as left_px, (box[2] * image.height)::float4 as top_px,
    (box[3] * image.width)::float4 as right_px, (box[4] * image.height)::float4 as bottom_px,
    image.author, image.licence, object.geom
from sighting
join object on object.id = sighting.object_id
join detection on detection.id = sighting.detection_id
join image on image.id = detection.image_id
join region on region.id = object.region_id;

comment on view public.sightings is 'Which detection, in which image, shows which object.';
comment on column public.sightings.image_id is 'The id in cameras.';
comment on column public.sightings.geom is 'The object''s position.';
