-- A result of the stage `instances`. Its own blob has the recognizer, and this one the points, which few queries need.
create table street_tile (
    result_id bigint primary key references result on delete cascade,
    region_id integer not null,
    blob blob_key not null,
    cameras box not null,
    features text not null -- What queries must be described with.
);
create index on street_tile (region_id);
create index on street_tile (blob);
create index on street_tile using gist (cameras);
create trigger track_blob after insert or delete or update of blob on street_tile
for each row execute function track_blob();

create view published_street_tile as
select result_id, region_id, cameras, features, result.blob as recognizer, street_tile.blob as landmarks
from street_tile
join result on result.id = street_tile.result_id
where exists (select from unit where unit.published_id = street_tile.result_id);

-- The hashed descriptor of one of a building's points. These lead a query to the tiles that are worth searching.
create table street_word (
    result_id bigint not null references result on delete cascade,
    building_id bigint not null, -- 0 for a point on none.
    word bigint not null,
    region_id integer not null,
    code bit(128) not null
);
create index on street_word (result_id);
create index on street_word (region_id, word) include (result_id, building_id, code);

create table instance (
    id bigint generated always as identity primary key,
    result_id bigint not null references result on delete cascade,
    building_id bigint not null,
    source text not null,
    points integer not null,
    geom geometry(PointZ, 4326) not null
);
create index on instance (result_id);
create index on instance using gist (geom);
create index on instance using gist ((geom::geography));

create view public.instances as
select instance.id, region.name as region, building_id, source, points, instance.geom
from instance
join unit on unit.published_id = instance.result_id
join region on region.id = unit.region_id;

comment on view public.instances is 'The buildings that street photos are recognized by: a row for each tile that sees one.';
comment on column public.instances.building_id is 'Its id in `buildings`, or that of a cluster of points.';
comment on column public.instances.source is 'model, or cluster where the city model has nothing.';
comment on column public.instances.points is 'How many of the tile''s 3D points lie on it.';
comment on column public.instances.geom is 'The middle of those points.';
