-- One file of an orthophoto, surface model or LiDAR source. Files are never merged in the store: a read stacks
-- them, so removing one uncovers what lay under it.
create table raster_file (
    id bigint generated always as identity primary key,
    source_id integer not null references source on delete cascade,
    name text collate "C" not null,
    stamp text not null, -- Changes when the file or the options do, so that an unchanged one is not read again.
    captured_on date,
    from_points boolean not null, -- Files of one survey that overlap add up, instead of hiding each other.
    crs text not null,
    heights text, -- How its heights were brought into the region's reference.
    stretch float8[], -- The values that became black and white, for imagery of more than 8 bits.
    unique (source_id, name)
);

-- The part of one file that lies in one tile, as a COG in the region's CRS.
create table raster_tile (
    id bigint generated always as identity primary key,
    file_id bigint not null references raster_file on delete cascade,
    region_id integer not null references region on delete cascade,
    layer text not null check (layer in ('ortho', 'dsm', 'ground')),
    level integer not null,
    x integer not null,
    y integer not null,
    resolution float8 not null,
    west float8 not null, -- The box around its valid pixels.
    south float8 not null,
    east float8 not null,
    north float8 not null,
    bounds box generated always as (box(point(west, south), point(east, north))) stored,
    geom geometry(Polygon, 4326) not null,
    blob blob_key not null,
    bytes integer not null,
    digest bigint not null -- Of its pixels, its place, and what decides its place in the stack.
);
create index on raster_tile (file_id);
create index on raster_tile (region_id, layer);
create index on raster_tile (blob);
create index on raster_tile using gist (bounds);
create index on raster_tile using gist (geom);
create index on raster_tile using gist ((geom::geography));

create view public.raster_tiles as
select
    tile.id, region.name as region, tile.layer, tile.level, tile.x, tile.y, tile.geom, tile.resolution as resolution_m,
    file.source_id, file.name as file, file.captured_on, file.crs as file_crs, file.heights, tile.bytes
from raster_tile tile
join raster_file file on file.id = tile.file_id
join region on region.id = tile.region_id;

comment on view public.raster_tiles is 'Where the region has orthophotos and heights: a row for each file in each tile.';
comment on column public.raster_tiles.layer is 'ortho, dsm or ground.';
comment on column public.raster_tiles.geom is 'The box around the valid pixels.';
comment on column public.raster_tiles.resolution_m is 'The size of a stored pixel.';
comment on column public.raster_tiles.captured_on is 'The date given at ingest. Later dates lie on top, and no date above all.';
comment on column public.raster_tiles.file_crs is 'The CRS that the file was read in.';
comment on column public.raster_tiles.heights is 'How the file''s heights were brought into the region''s reference.';
