-- Street centrelines, and each object's place along one.

create table street (
    id bigint generated always as identity primary key,
    region_id integer not null references region on delete cascade,
    source_id integer not null references source on delete cascade,
    uid text not null, -- A hash of its name, kind and line.
    name text,
    is_path boolean not null,
    line geometry(LineString) not null, -- In the region's frame.
    geom geometry(LineString, 4326) not null,
    unique (source_id, uid)
);
create index on street using gist (line);
create index on street using gist (geom);
create index on street (region_id, name);
call journal('street', 'id');

create table street_position (
    object_id bigint primary key references object on delete cascade,
    street text not null,
    side text not null check (side in ('left', 'right')),
    chainage_m float8 not null
);
create index on street_position (street);

call watch_places('object', '{supports, pairing, streets}', '
    select region_id, x, y from changed
    union all
    select region_id, verdict.x, verdict.y from changed join verdict on verdict.object_id = changed.id
');
call watch_places('verdict', '{supports, pairing, streets}', '
    select region_id, place.* from changed
    join object on object.id = changed.object_id, lateral (values (changed.x, changed.y), (object.x, object.y)) place (x, y)
');
-- An object's street is at most 50 m away.
call watch_places('street', '{streets}', '
    select region_id, 64.0 * i as x, 64.0 * j as y
    from changed, st_subdivide(st_segmentize(line, 64), 8) part, st_expand(part, 50) box,
        generate_series(square_of(st_xmin(box)), square_of(st_xmax(box))) i,
        generate_series(square_of(st_ymin(box)), square_of(st_ymax(box))) j
    where name is not null
');

create view public.streets as
select street.id, region.name as region, street.name, is_path, st_length(line) as length_m, source_id, geom
from street
join region on region.id = street.region_id;

comment on view public.streets is 'Street centrelines. The lines of one name that meet end to end are one row.';
comment on column public.streets.is_path is 'Whether it is a footway, cycleway or the like, in OpenStreetMap.';
comment on column public.streets.geom is 'Chainage counts from its first point, and left and right look along it.';

create or replace view public.objects as
select
    object.id, region.name as region, class, label, geom, sigma_m, confidence, width_m, depth_m, height_m,
    above_ground_m, facing, sightings, first_seen, last_seen, status, mount.support_id, street, side, chainage_m
from reviewed_object object
join region on region.id = object.region_id
left join mount on mount.object_id = object.id
left join street_position on street_position.object_id = object.id;

comment on column public.objects.street is 'The name of the nearest named street in streets, within 50 m.';
comment on column public.objects.side is 'left or right, looking along the street''s line.';
comment on column public.objects.chainage_m is 'The distance along the street''s line, from its first point.';
