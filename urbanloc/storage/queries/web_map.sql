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
-- Those that show an object, largest view first.
select
    detection.id as sighting, image.name, image.captured_at, image.author, image.licence,
    image.blob is not null as has_pixels, case when source.kind = 'mapillary' then image.uid end as mapillary_id,
    st_x(camera.geom) as lon, st_y(camera.geom) as lat
from sighting
join object on object.id = sighting.object_id
join detection on detection.id = sighting.detection_id
join image on image.id = detection.image_id
join source on source.id = image.source_id
cross join lateral (select geom from public.cameras where id = image.id offset 0) camera
where object.id = %(object)s and object.region_id = %(region)s
order by image.blob is null, (box[3] - box[1]) * (box[4] - box[2]) * width * height desc, detection.id;

-- sighting --
select image_id, box
from detection
join image on image.id = detection.image_id
where detection.id = %(sighting)s and region_id = %(region)s;
