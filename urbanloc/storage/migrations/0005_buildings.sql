-- One file of a city model or of footprints.
create table building_file (
    id integer generated always as identity primary key,
    source_id integer not null references source on delete cascade,
    name text collate "C" not null,
    stamp text not null, -- Changes when the file or the options do, so that an unchanged one is not read again.
    heights_stamp text, -- For footprints: the state of the region's DSM and ground when they were extruded.
    unique (source_id, name)
);

-- A building with all its parts, as one file has it.
create table building (
    id integer generated always as identity primary key,
    region_id integer not null references region on delete cascade,
    file_id integer not null references building_file on delete cascade,
    uid text not null, -- The file's id for it, or a hash of its outline.
    repeat integer not null, -- Tells apart those that one file gives the same id.
    lod float4 not null,
    height_source text not null,
    west float8 not null,
    south float8 not null,
    base float8 not null,
    east float8 not null,
    north float8 not null,
    roof float8 not null,
    bounds box generated always as (box(point(west, south), point(east, north))) stored,
    area_m2 float8 not null,
    geom geometry(MultiPolygonZ, 4326) not null,
    attributes jsonb not null,
    mesh bytea not null, -- Triangles: nine float32 each, in metres from (west, south, base).
    digest bigint generated always as (hash_record_extended(row(id, west, south, base, mesh), 0)) stored,
    unique (file_id, uid, repeat)
);
create index on building (region_id, uid);
create index on building using gist (bounds);
create index on building using gist (geom);
create index on building using gist ((geom::geography));

-- Neighbouring tiles, and a city's LoD1 and LoD2 models, repeat buildings. The most detailed copy counts, and then
-- the one read last. Removing its source uncovers the next.
create view current_building as
select * from building
where not exists (
    select from building better
    where better.region_id = building.region_id and better.uid = building.uid
      and (better.lod, better.id) > (building.lod, building.id)
      and better.file_id <> building.file_id
      and better.bounds @> center(building.bounds) and building.bounds @> center(better.bounds)
);

create view public.buildings as
select
    building.id, region.name as region, uid, geom, round((roof - base)::numeric, 3)::float8 as height_m,
    round(base::numeric, 3)::float8 as base_alt, round(roof::numeric, 3)::float8 as roof_alt, area_m2,
    round(lod::numeric, 1)::float8 as lod, height_source, attributes, file.source_id, file.name as file
from current_building building
join building_file file on file.id = building.file_id
join region on region.id = building.region_id;

comment on view public.buildings is 'A row for each building, with all its parts.';
comment on column public.buildings.id is 'Stays the same when its file is read again. Rendered id images hold it.';
comment on column public.buildings.uid is 'Its id in the file, or a hash of its outline where the file has none.';
comment on column public.buildings.geom is 'The footprint, at the height of base_alt.';
comment on column public.buildings.height_m is 'From its lowest point to its highest.';
comment on column public.buildings.base_alt is 'Its lowest point, in the region''s height reference.';
comment on column public.buildings.roof_alt is 'Its highest point, in the region''s height reference.';
comment on column public.buildings.area_m2 is 'Of the footprint, without courtyards.';
comment on column public.buildings.lod is 'The level of detail that was kept. An extruded footprint is 1.';
comment on column public.buildings.height_source is 'model, or for a footprint: attribute, dsm, storeys or default.';
comment on column public.buildings.attributes is 'What else the file says of it.';
