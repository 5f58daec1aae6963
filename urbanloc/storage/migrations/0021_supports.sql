-- The views `detections` and `supports`, and the record of where the inventory has to be brought up to date.

create view public.detections as
select
    detection.id, region.name as region, image.id as image_id, image.name as image, image.captured_at,
    detection.class, detection.label, detection.score,
    (box[1] * image.width)::float4 as left_px, (box[2] * image.height)::float4 as top_px,
    (box[3] * image.width)::float4 as right_px, (box[4] * image.height)::float4 as bottom_px,
    case when source.id is null then 'model' when source.kind = 'mapillary' then 'mapillary' else 'file' end as origin,
    detection.source_id, sighting.object_id, image.author, image.licence, image.geom
from detection
join image on image.id = detection.image_id
join region on region.id = image.region_id
left join source on source.id = detection.source_id
left join sighting on sighting.detection_id = detection.id
where detection.result_id is null or exists (select from unit where unit.published_id = detection.result_id);

comment on view public.detections is 'Every box in every photo, whether or not it was fused into an object.';
comment on column public.detections.image_id is 'The id in cameras.';
comment on column public.detections.origin is 'model, file or mapillary.';
comment on column public.detections.object_id is 'As in sightings. Null for a box that shows no object.';
comment on column public.detections.geom is 'The photo''s position, as ingested.';

-- A square of 64 m in which something has changed that a task reads. Rows are only added, and then consumed, so
-- writers never wait for each other.
create table stale_square (
    region_id integer not null references region on delete cascade,
    task text not null,
    x integer not null,
    y integer not null
);
create index on stale_square (region_id, task);

create function square_of(metres float8) returns integer language sql immutable parallel safe as $$
    select floor(metres / 64)::integer
$$;

create function in_square(easting float8, northing float8, x integer, y integer)
returns boolean language sql immutable parallel safe as $$
    select urbanloc.inside(easting, northing, 64.0 * x, 64.0 * y, 64.0 * (x + 1), 64.0 * (y + 1))
$$;

-- Its arguments are the tasks, and a query for the region, x and y of the rows in `changed`.
create function note_stale_squares() returns trigger language plpgsql set search_path = urbanloc, public as $$
begin
    execute format(
        'insert into stale_square select distinct region_id, task, square_of(x), square_of(y) '
        'from (%s) place, unnest($1) task where x is not null and region_id in (select id from region)', tg_argv[1]
    ) using tg_argv[0]::text[];
    return null;
end $$;

create procedure watch_places(relation regclass, tasks text[], places text) language plpgsql as $$
declare
    event text;
    side text;
begin
    for event, side in values ('insert', 'new'), ('update', 'old'), ('update', 'new'), ('delete', 'old') loop
        execute format(
            'create or replace trigger stale_%1$s_%2$s after %1$s on %3$s referencing %2$s table as changed '
            'execute function note_stale_squares(%4$L, %5$L)',
            event, side, relation, tasks, places
        );
    end loop;
end $$;

-- An object counts where the photos put it, or where a person did.
call watch_places('object', '{supports, pairing}', '
    select region_id, x, y from changed
    union all
    select region_id, verdict.x, verdict.y from changed join verdict on verdict.object_id = changed.id
');
call watch_places('verdict', '{supports, pairing}', '
    select region_id, place.* from changed
    join object on object.id = changed.object_id, lateral (values (changed.x, changed.y), (object.x, object.y)) place (x, y)
');
call watch_places('asset', '{pairing}', 'select region_id, x, y from changed');

-- A post. No row is deleted: one that carries nothing has no `object_ids`, and gets its id back with its objects.
create table support (
    id bigint generated always as identity primary key,
    region_id integer not null references region on delete cascade,
    founder_id bigint not null, -- The oldest of the objects that it was first made from.
    object_ids bigint[] not null,
    pole_id bigint,
    signs integer not null,
    lamps integer not null,
    traffic_lights integer not null,
    x float8 not null,
    y float8 not null,
    geom geometry(PointZ, 4326) not null,
    sigma_m float8 not null,
    height_m float8
);
create index on support (region_id);
create index on support using gist (point(x, y));
create index on support using gist (geom);
create index on support using gist ((geom::geography));

create table mount (
    object_id bigint primary key references object on delete cascade,
    support_id bigint not null references support on delete cascade
);
create index on mount (support_id);

insert into stale_square select distinct region_id, 'supports', square_of(x), square_of(y) from reviewed_object;

create view public.supports as
select
    support.id, region.name as region, geom, sigma_m, height_m, pole_id, signs, lamps, traffic_lights,
    array_to_string(object_ids, ' ') as object_ids
from support
join region on region.id = support.region_id
where object_ids <> '{}';

comment on view public.supports is 'Every post, with the signs, lamps and traffic lights that it carries.';
comment on column public.supports.id is 'Stays the same from build to build.';
comment on column public.supports.geom is 'Its foot point.';
comment on column public.supports.height_m is 'From the ground to the top of the pole, or of the highest thing on it.';
comment on column public.supports.pole_id is 'The post itself in objects. Null where it is inferred from what it carries.';
comment on column public.supports.object_ids is 'Its ids in objects, from the top down, separated by spaces.';

create or replace view public.objects as
select
    object.id, region.name as region, class, label, geom, sigma_m, confidence, width_m, depth_m, height_m,
    above_ground_m, facing, sightings, first_seen, last_seen, status, mount.support_id
from reviewed_object object
join region on region.id = object.region_id
left join mount on mount.object_id = object.id;

comment on column public.objects.support_id is 'The post in supports that carries it, or that it is.';
