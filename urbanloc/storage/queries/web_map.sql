-- regions --
select
    name,
    case when box is not null then array[st_xmin(box), st_ymin(box), st_xmax(box), st_ymax(box)] end as bbox,
    (
        select coalesce(jsonb_object_agg(class, objects), '{}')
        from (select class, sum(objects) as objects from cell where zoom = 0 and region_id = region.id group by 1) total
        where objects > 0
    ) as classes,
    exists (select from source where region_id = region.id and num_nonnulls(read_at, extent) > 0) as has_sources,
    exists (select from raster_tile where region_id = region.id and layer = 'ortho') as has_ortho,
    exists (select from image where region_id = region.id) as has_photos,
    exists (select from building where region_id = region.id) as has_buildings,
    exists (select from street where region_id = region.id) as has_streets,
    exists (select from asset where region_id = region.id and register = 'own') as has_register,
    (select md5(string_agg(concat(id, read_at), ' ' order by id)) from source where region_id = region.id) as sources_version,
    concat((select max(id) from review), ' ', (select max(id) from decision)) as reviews_version,
    exists (
        select from source
        where region_id = region.id and (kind = 'mapillary' or (kind, location) = ('assets', 'mapillary'))
    ) as uses_mapillary,
    (select max(finished_at) from build where region_id = region.id) as built_at
from region
cross join lateral (
    select coalesce((select st_extent(extent) from source where region_id = region.id), area::box2d) as box
) covered
order by name;

-- build --
select
    exists (
        select from pg_locks
        where locktype = 'advisory' and granted and (classid, objid) = (hashtext('urbanloc.build')::oid, %(region)s::oid)
          and database = (select oid from pg_database where datname = current_database())
    ) as is_running,
    (select max(finished_at) from build where region_id = %(region)s) as built_at,
    (
        select case when finished_at is null and held is null then started_at end
        from build where region_id = %(region)s order by id desc limit 1
    ) as unfinished_since,
    array(
        select distinct stage from unit
        where region_id = %(region)s and wanted is distinct from built_from and error is null
    ) as unfinished;

-- squares --
-- One stage's units, and the failed units of any, by the square that their tile or their photo lies in.
with chosen as (
    select * from unit where region_id = %(region)s and stage = %(stage)s and wanted is not null
    union all
    select * from unit
    where region_id = %(region)s and wanted is distinct from built_from and error is not null
      and stage is distinct from %(stage)s
), placed as (
    select
        coalesce(unit.level, %(level)s) + %(coarser)s as level,
        coalesce(unit.x, floor(image.x / 2 ^ %(level)s)::int) >> %(coarser)s as x,
        coalesce(unit.y, floor(image.y / 2 ^ %(level)s)::int) >> %(coarser)s as y,
        wanted = built_from as is_done, stage || ': ' || error as error
    from chosen unit
    left join image on image.id = unit.image_id
)
select
    level, x, y, count(*) as total, count(*) filter (where is_done and error is null) as done, count(error) as failed,
    min(error) as error
from placed
group by level, x, y
limit %(most)s;

-- photos --
-- Those that show an object or its duplicates, or that it was marked in, largest view first.
with same as (
    select %(object)s::bigint as id
    union
    select applies_to from review where other_id = %(object)s and action = 'merge' and in_force
), detected as (
    select detection.id as sighting, image_id, box
    from same
    join sighting on sighting.object_id = same.id
    join detection on detection.id = sighting.detection_id
)
select sighting, image_id, box
from (
    table detected
    union all
    select null, image.id, box
    from example
    join image on (image.region_id, uid) = (example.region_id, image_uid)
    where object_id = %(object)s and kind = 'added' and image.id not in (select image_id from detected)
) seen
join image on image.id = image_id
order by image.blob is null, (box[3] - box[1]) * (box[4] - box[2]) * width * height desc, sighting, image_id;

-- sighting --
select image_id, box
from detection
join image on image.id = detection.image_id
where detection.id = %(sighting)s and region_id = %(region)s;

-- entry --
select to_jsonb(entry) - 'geom' || jsonb_build_object('lon', st_x(geom), 'lat', st_y(geom))
from public.asset_matches entry
where id = %(entry)s and status <> 'unregistered';

-- object --
-- What the photos say of it, under what people and the map have made of that.
with shown as (
    select to_jsonb(objects) as columns, geom from public.objects where id = %(object)s
    union all
    select to_jsonb(removed_objects), geom from public.removed_objects where id = %(object)s
)
select to_jsonb(object) - '{region_id, unit_id, merged_into, x, y, geom}'::text[] || (columns - 'geom') || jsonb_build_object(
    'lon', st_x(shown.geom),
    'lat', st_y(shown.geom),
    'attributes', (select attributes from object_attributes where object_id = object.id),
    'entry', (
        select jsonb_build_object('id', entry.id, 'asset_id', entry.asset_id, 'status', entry.status)
        from pairing
        cross join lateral (
            select * from public.asset_matches where id = 3 * pairing.asset_id and status <> 'unregistered' offset 0
        ) entry
        where pairing.object_id = object.id and pairing.register = 'own'
    ),
    'examples', (
        select coalesce(jsonb_object_agg(kind, count), '{}')
        from (select kind, count(*) from example where object_id = object.id group by kind) counted
    ),
    'reviews', (
        select coalesce(jsonb_agg(to_jsonb(reviews) - 'geom' || jsonb_build_object('whole', (
            select jsonb_build_object('action', action, 'object_id', applies_to) from review where id = reviews.part_of
        )) order by id desc), '[]')
        from public.reviews where object_id = object.id and in_force
    ),
    'nearby', (
        select coalesce(jsonb_agg(other order by distance_m), '[]')
        from (
            select id, class, label, point(x, y) <-> point(%(x)s, %(y)s) as distance_m
            from reviewed_object
            where point(x, y) <@ circle(point(%(x)s, %(y)s), %(radius)s) and region_id + 0 = %(region)s and id <> object.id
            order by distance_m
            limit 8
        ) other
    )
)
from object, shown
where object.id = %(object)s;

-- search --
with found (kind, id, name, detail, geom) as (
    select 'object', id, class, null, geom from reviewed_object where region_id = %(region)s and id = %(number)s
    union all
    select 'object', id, class, status, geom from public.removed_objects where region = %(name)s and id = %(number)s
    union all (
        select 'entry', 3 * id, class, ref, geom from asset
        where region_id = %(region)s and register = 'own' and ref = %(text)s order by id limit %(most)s
    )
    union all (
        select 'street', null, name, null, st_lineinterpolatepoint((array_agg(geom order by st_length(line) desc))[1], 0.5)
        from street
        where region_id = %(region)s and strpos(lower(name), lower(%(text)s)) > 0
        group by name order by strpos(lower(name), lower(%(text)s)), name limit %(most)s
    )
    union all (
        select 'object', id, class, null, geom from reviewed_object
        where region_id = %(region)s and (class = %(class)s or label = %(text)s) order by id limit %(most)s
    )
    union all (
        select 'object', id, class, status, geom from public.removed_objects
        where lower(%(text)s) in ('removed', 'rejected', 'duplicate', 'gone', 'withdrawn')
          and region = %(name)s and lower(%(text)s) in ('removed', status)
        order by (select max(id) from review where applies_to = removed_objects.id) desc nulls last, id desc limit %(most)s
    )
)
select kind, id, name, detail, st_x(geom), st_y(geom) from found;

-- learned --
-- What the published map owes to learning, for one class: the objects that nothing else detected, and the boxes dropped.
with learned as materialized (
    select published_id as id from unit where region_id = %(region)s and stage = 'redetect' and published_id is not null
), found as (
    select object.id
    from (
        select distinct object_id
        from learned
        join detection on result_id = learned.id
        join sighting on detection_id = detection.id
        where class = %(class)s
    ) seen
    cross join lateral (select id from reviewed_object where id = object_id offset 0) object
    where not exists (select from addition where object_id = object.id) and not exists (
        select from sighting
        join detection on detection.id = detection_id
        where object_id = object.id and coalesce(result_id, 0) not in (table learned)
    )
)
select
    (select count(*) from found) as found,
    array(select id from found order by id desc limit %(most)s) as latest,
    (
        select count(*) from learned
        join revision on revision.result_id = learned.id
        join detection on detection.id = detection_id
        where revision.score = 0 and class = %(class)s and source_id is null
    ) as dropped;
