-- Tables live in the schema `urbanloc`; the views that users query live in `public`.
-- Columns x, y and z are metres in the region's frame. Every `geom` is longitude, latitude and height.

create extension if not exists postgis with schema public;

-- The key of a blob. A blob that no column of this type names is deleted, so index every such column.
create domain blob_key as text;

-- The login of the role that runs users' SQL.
create table reader (
    name text primary key,
    password text not null
);

create table region (
    id integer generated always as identity primary key,
    name text not null unique,
    prefix uuid not null default gen_random_uuid(),
    crs text,
    height_reference text,
    area geometry(MultiPolygon, 4326),
    settings jsonb not null default '{}',
    lease bigint, -- The one build that may commit.
    refreshed_at timestamptz -- The end of the last successful refresh.
);

create table source (
    id integer generated always as identity primary key,
    region_id integer not null references region on delete cascade,
    kind text not null,
    location text not null,
    options jsonb not null,
    extent geometry(Geometry, 4326),
    read_at timestamptz,
    folder_id integer references source on delete cascade, -- For a file that was found in another source's folder.
    reading jsonb, -- What the last reading saw and reported. Null where a refresh has to read the source again.
    images_digest numeric, -- Changes when its images do.
    unique (region_id, kind, location)
);
create index on source (folder_id);

-- A photo as ingested. Sizes, intrinsics and detections refer to it as it is displayed, after its EXIF orientation.
create table image (
    id bigint generated always as identity primary key,
    region_id integer not null references region on delete cascade,
    source_id integer not null references source on delete cascade,
    uid text not null, -- The same in every database: a hash of the file, or the provider's id.
    name text not null,
    stamp text, -- Changes when the file does, so that an unchanged one is not read again.
    tags jsonb, -- What the file says of itself, before cameras.csv.
    blob blob_key, -- Null for a record without pixels.
    width integer not null,
    height integer not null,
    orientation smallint not null default 1,
    device text not null default '',
    camera_model text not null,
    camera_params float8[] not null,
    camera_source text not null check (camera_source in ('given', 'exif', 'guess')),
    pose_source text not null default 'gps' check (pose_source in ('gps', 'mapillary')),
    lon float8, -- The fix as it came, even a wild one.
    lat float8,
    alt float8,
    x float8, -- Null unless the fix is believed.
    y float8,
    heading float8,
    pitch float8,
    roll float8,
    accuracy_m float8,
    accuracy_deg float8,
    unlocated text, -- Why it has no position.
    captured_at timestamptz,
    sequence text not null default '',
    author text,
    licence text,
    geom geometry(PointZ, 4326) generated always as (
        case when x is not null then st_setsrid(st_makepoint(lon, lat, coalesce(alt, 0)), 4326) end
    ) stored,
    digest bigint generated always as (hash_record_extended(row(
        id, name, blob, width, height, device, camera_model, camera_params, camera_source, pose_source,
        x, y, alt, heading, pitch, roll, accuracy_m, accuracy_deg, captured_at, sequence
    ), 0)) stored,
    unique (region_id, uid)
);
create index on image (source_id, name);
create index on image (blob);
create index on image (region_id) where unlocated is not null;
create index on image using gist (point(x, y));
create index on image using gist (geom);
create index on image using gist ((geom::geography));

create table build (
    id bigint generated always as identity primary key,
    region_id integer not null references region on delete cascade,
    started_at timestamptz not null default now(),
    finished_at timestamptz
);
create index on build (region_id);

-- One stage's piece of work: an image, a tile, or (with neither) the region.
create table unit (
    id bigint generated always as identity primary key,
    region_id integer not null references region on delete cascade,
    stage text collate "C" not null,
    key text collate "C" not null,
    image_id bigint references image on delete cascade,
    level integer,
    x integer,
    y integer,
    geom geometry(Polygon, 4326),
    wanted jsonb, -- The fingerprint of today's inputs: a hash for each. Null once the unit is no longer needed.
    built_from jsonb, -- The fingerprint of the last success. The unit is stale while the two differ.
    result_id bigint, -- What later stages read.
    published_id bigint, -- What views read.
    seconds float8,
    attempts integer not null default 0,
    error text,
    node text, -- Where it last failed.
    is_set_aside boolean not null default false, -- An image that kills workers is not tried again by itself.
    unique (region_id, stage, key)
);
create index on unit (image_id, stage) where image_id is not null;
create index on unit (region_id, stage, x, y) where level is not null;
create index on unit (region_id, stage, id) where wanted is distinct from built_from;
create index on unit (region_id, stage) where published_id is distinct from result_id;
create index on unit (region_id, stage) where wanted is null;
create unique index on unit (result_id) where result_id is not null;
create unique index on unit (published_id) where published_id is not null;
create index on unit using gist (geom) where geom is not null;
create index on unit using gist ((geom::geography)) where geom is not null;

-- One immutable version of a unit's output. Its rows are in the tables that have a `result_id`.
create table result (
    id bigint generated always as identity primary key,
    unit_id bigint not null references unit on delete cascade,
    digest bigint not null,
    blob blob_key,
    summary jsonb not null,
    replaced_at timestamptz -- Since when its unit has pointed elsewhere.
);
create index on result (unit_id) where replaced_at is not null;
create index on result (unit_id);
create index on result (blob);

create function mark_replaced() returns trigger language plpgsql set search_path = urbanloc as $$
begin
    update result set replaced_at = now()
    where id in (old.result_id, old.published_id) and id is distinct from new.result_id
      and id is distinct from new.published_id;
    return null;
end $$;

create trigger mark_replaced after update of result_id, published_id on unit for each row
when (
    old.result_id is not null and old.result_id is distinct from new.result_id
    or old.published_id is not null and old.published_id is distinct from new.published_id
) execute function mark_replaced();

-- An object seen in an image, by a source or by a model. Coordinates are fractions of the width and height.
create table detection (
    id bigint generated always as identity primary key,
    image_id bigint not null references image on delete cascade,
    source_id integer references source on delete cascade,
    result_id bigint references result on delete cascade,
    uid text not null, -- The same in every database, and unique within the image and its source or result.
    class text not null,
    label text not null,
    score float4,
    box float4[] not null, -- Left, top, right, bottom. Right exceeds 1 across a panorama's seam.
    outline float4[], -- x, y, x, y... around the largest part, where there is a mask.
    unique (image_id, source_id, uid),
    check ((source_id is null) <> (result_id is null))
);
create index on detection (source_id);
create index on detection (result_id);

create view current_detection as
select * from detection
where result_id is null or exists (select from unit where unit.result_id = detection.result_id);

-- The tiles that hold a position inside their halo.
create function tiles_near(easting float8, northing float8, level integer, halo float8)
returns table (x integer, y integer) language sql immutable parallel safe rows 2 as $$
    select x, y
    from generate_series(floor((easting - halo) / 2 ^ level)::int, floor((easting + halo) / 2 ^ level)::int) x,
        generate_series(floor((northing - halo) / 2 ^ level)::int, floor((northing + halo) / 2 ^ level)::int) y
$$;

create function inside(x float8, y float8, west float8, south float8, east float8, north float8)
returns boolean language sql immutable parallel safe as $$
    select point(x, y) <@ box(point(west, south), point(east, north)) and x < east and y < north
$$;

create function in_tile(easting float8, northing float8, level integer, x integer, y integer)
returns boolean language sql immutable parallel safe as $$
    select floor(easting / 2 ^ level) = x and floor(northing / 2 ^ level) = y
$$;
